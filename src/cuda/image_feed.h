#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backend/image_span.h"
#include "cuda/workspace.h"

namespace thinbit::cuda {

/// Holds each sequence's images, in host memory, and gives the device what a batch needs of them.
/// While no sequence has any, it does nothing.
class ImageFeed {
 public:
  ImageFeed(Workspace& workspace, const Model& model);

  void set(std::size_t sequence, std::span<const ImageSpan> images);

  /// Whether any of the rows lies in an image.
  [[nodiscard]] bool touches(std::span<const Row> rows) const;
  /// Brings the rows' ImagePlaces up to date. From one decode step to the next none changes.
  void send_places(std::span<const Row> rows);
  /// Queues the copies that put images in place of what the model's first step has looked up.
  void send_embeddings(std::span<const Row> rows) const;

 private:
  [[nodiscard]] std::span<const ImageSpan> images_of(Row row) const;
  [[nodiscard]] ImagePlace place_of(Row row) const;

  Workspace& workspace_;
  const Activations* embeddings_ = nullptr;  // null unless the model begins with a look-up
  std::size_t hidden_size_ = 0;
  std::vector<std::vector<ImageSpan>> images_;  // of each sequence
  std::vector<ImagePlace> places_;              // as on the device; empty before the first image
};

}  // namespace thinbit::cuda
