#include "service/image_encoder.h"

#include <openssl/sha.h>

#include <algorithm>
#include <bit>
#include <exception>

#include "base/error.h"
#include "image/decode.h"

namespace thinbit {
namespace {

/// The scope is part of it, since the time of a reply shows whether an image was cached.
ImageDigest digest_of(std::string_view file, const CacheScope& scope) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH + sizeof scope> joined{};
  SHA256(reinterpret_cast<const unsigned char*>(file.data()), file.size(), joined.data());
  std::ranges::copy(scope, joined.begin() + SHA256_DIGEST_LENGTH);
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(joined.data(), joined.size(), digest.data());
  return std::bit_cast<ImageDigest>(digest);
}

}  // namespace

class ImageEncoder::Source final : public ImageSource, public std::enable_shared_from_this<Source> {
 public:
  Source(ImageEncoder& encoder, std::shared_ptr<const std::string> bytes, const ImageDigest& key)
      : file(std::move(bytes)), digest(key), encoder_(&encoder) {}

  Rows embeddings() override {
    const std::scoped_lock lock(encoder_->mutex_);
    if (error) fail("an image could not be encoded: {}", *error);
    if (!rows) rows = encoder_->find_cached(digest);
    if (!rows && !std::exchange(is_queued_, true)) {
      encoder_->queue_.push_back(weak_from_this());
      encoder_->wake_.notify_one();
    }
    return rows;
  }

  const std::shared_ptr<const std::string> file;
  const ImageDigest digest;
  // The rest is under the encoder's mutex.
  Rows rows;
  std::optional<std::string> error;

 private:
  ImageEncoder* encoder_;
  bool is_queued_ = false;
};

ImageEncoder::ImageEncoder(Projector projector, bool bidirectional, const BackendOptions& options)
    : model_(std::move(projector), options),
      bidirectional_(bidirectional),
      thread_([this](const std::stop_token& stop) { serve(stop); }) {}

ImageShape ImageEncoder::measure(std::string_view file) const {
  const ImageLayout layout = projector().layout(measure_image(file));
  const ImageSize tokens = projector().token_grid(layout.tile);
  return {layout.text, layout.tiles(), tokens.width, tokens.height};
}

PromptImage ImageEncoder::open(std::shared_ptr<const std::string> file, const CacheScope& scope) {
  const ImageDigest digest = digest_of(*file, scope);
  std::unique_lock lock(mutex_);
  const bool is_known = find_cached(digest) != nullptr;
  lock.unlock();
  // The pixels are dropped, so that a request that waits holds no more than its files.
  if (!is_known) static_cast<void>(decode_image(*file));
  return {.source = std::make_shared<Source>(*this, std::move(file), digest),
          .digest = digest,
          .bidirectional = bidirectional_};
}

void ImageEncoder::serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (wake_.wait(lock, stop, [this] { return !queue_.empty(); }) && !stop.stop_requested()) {
    const std::weak_ptr<Source> wanted = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    encode(wanted, stop);
    lock.lock();
  }
}

void ImageEncoder::encode(const std::weak_ptr<Source>& wanted, const std::stop_token& stop) {
  std::shared_ptr<Source> source = wanted.lock();
  if (!source) return;
  const std::shared_ptr<const std::string> file = source->file;
  const ImageDigest digest = source->digest;
  source.reset();

  std::unique_lock lock(mutex_);
  Rows rows = find_cached(digest);
  std::optional<std::string> error;
  if (!rows) {
    lock.unlock();
    try {
      auto encoded = model_.encode(decode_image(*file),
                                   [&] { return !wanted.expired() && !stop.stop_requested(); });
      if (!encoded) return;
      rows = std::make_shared<const std::vector<float>>(*std::move(encoded));
    } catch (const std::exception& failure) {
      error = failure.what();
    }
    lock.lock();
    if (rows) add_to_cache(digest, rows);
  }
  source = wanted.lock();
  if (!source) return;
  source->rows = std::move(rows);
  source->error = std::move(error);
}

ImageEncoder::Rows ImageEncoder::find_cached(const ImageDigest& digest) {
  const auto found = std::ranges::find(cache_, digest, &std::pair<ImageDigest, Rows>::first);
  if (found == cache_.end()) return nullptr;
  cache_.splice(cache_.begin(), cache_, found);
  return found->second;
}

void ImageEncoder::add_to_cache(const ImageDigest& digest, Rows rows) {
  cached_bytes_ += rows->size() * sizeof(float);
  cache_.emplace_front(digest, std::move(rows));
  for (; cached_bytes_ > kCacheBytes; cache_.pop_back()) {
    cached_bytes_ -= cache_.back().second->size() * sizeof(float);
  }
}

}  // namespace thinbit
