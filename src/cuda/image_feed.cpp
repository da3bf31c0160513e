#include "cuda/image_feed.h"

#include <algorithm>
#include <utility>

#include "cuda/graph_buckets.h"

namespace thinbit::cuda {

ImageFeed::ImageFeed(Workspace& workspace, const Model& model)
    : workspace_(workspace), images_(workspace.capacity.sequences) {
  const auto* first = model.body.empty() ? nullptr : std::get_if<Embedding>(&model.body.front());
  if (first == nullptr) return;
  embeddings_ = &workspace.buffers[first->output];
  hidden_size_ = first->table.columns;
}

void ImageFeed::set(std::size_t sequence, std::span<const ImageSpan> images) {
  images_[sequence].assign(images.begin(), images.end());
  places_.resize(padded_rows(workspace_.capacity.rows));
}

std::span<const ImageSpan> ImageFeed::images_of(Row row) const {
  if (row == kIdleRow) return {};
  return images_[row.sequence];
}

bool ImageFeed::touches(std::span<const Row> rows) const {
  return !places_.empty() && std::ranges::any_of(rows, [&](Row row) {
    return find_image(images_of(row), row.position) != nullptr;
  });
}

ImagePlace ImageFeed::place_of(Row row) const {
  const std::span images = images_of(row);
  ImagePlace place{};
  std::ranges::transform(mrope_position(images, row.position), place.lags,
                         [&](std::size_t axis) { return row.position - static_cast<int>(axis); });
  if (const ImageSpan* image = find_image(images, row.position))
    place.later = static_cast<int>(image->end()) - 1 - row.position;
  return place;
}

void ImageFeed::send_places(std::span<const Row> rows) {
  if (places_.empty()) return;
  bool changed = false;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const ImagePlace place = place_of(rows[i]);
    changed |= std::exchange(places_[i], place) != place;
  }
  if (changed)
    workspace_.gpu.stream.upload(workspace_.places.get(), std::span(places_).first(rows.size()));
}

void ImageFeed::send_embeddings(std::span<const Row> rows) const {
  if (embeddings_ == nullptr) return;
  for (std::size_t first = 0, end = 1; first < rows.size(); first = end++) {
    const auto position = static_cast<std::size_t>(rows[first].position);
    const ImageSpan* image = find_image(images_of(rows[first]), position);
    if (image == nullptr) continue;
    const std::size_t most = std::min(rows.size(), first + image->end() - position);
    while (end < most && follows(rows[end], rows[end - 1])) ++end;
    const float* values = image->embeddings.get() + ((position - image->position) * hidden_size_);
    embeddings_->upload_rows(workspace_.gpu.stream, first, hidden_size_,
                             {values, (end - first) * hidden_size_});
  }
  workspace_.gpu.stream.begin_chain();
}

}  // namespace thinbit::cuda
