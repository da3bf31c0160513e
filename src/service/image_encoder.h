#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "service/image_reader.h"
#include "service/vision_model.h"

namespace thinbit {

/// Encodes images on a thread of its own, as the engine asks for them, and keeps the latest results
/// by their content. It must outlive that engine.
class ImageEncoder final : public ImageReader {
 public:
  static constexpr std::size_t kCacheBytes = std::size_t{256} << 20;

  /// `bidirectional` is whether the language model sees whole images.
  ImageEncoder(Projector projector, bool bidirectional, const BackendOptions& options);

  [[nodiscard]] const Projector& projector() const { return model_.projector(); }
  /// For placing it, before the first image is opened.
  [[nodiscard]] VisionModel& model() { return model_; }
  /// The rows that a batch needs for one image; 0 if an image can be cut anywhere.
  [[nodiscard]] std::size_t whole_rows() const {
    return bidirectional_ ? projector().most_tokens : 0;
  }

  [[nodiscard]] std::string_view placeholder() const override { return projector().placeholder; }
  [[nodiscard]] std::string_view filler() const override { return projector().filler; }
  [[nodiscard]] ImageShape measure(std::string_view file) const override;
  [[nodiscard]] PromptImage open(std::shared_ptr<const std::string> file,
                                 const CacheScope& scope) override;

 private:
  class Source;
  using Rows = std::shared_ptr<const std::vector<float>>;

  void serve(const std::stop_token& stop);
  void encode(const std::weak_ptr<Source>& wanted, const std::stop_token& stop);
  // These two need the mutex.
  Rows find_cached(const ImageDigest& digest);
  void add_to_cache(const ImageDigest& digest, Rows rows);

  VisionModel model_;
  bool bidirectional_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<std::weak_ptr<Source>> queue_;        // a source ends with its request
  std::list<std::pair<ImageDigest, Rows>> cache_;  // the least recently used last
  std::size_t cached_bytes_ = 0;
  std::jthread thread_;
};

}  // namespace thinbit
