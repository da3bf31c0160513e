#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <span>

#include "backend/batch.h"

namespace thinbit {

/// Positions of a sequence that hold an image, or one tile of it, in place of tokens.
struct ImageSpan {
  std::size_t position = 0;
  std::size_t length = 0;
  std::size_t columns = 0;  ///< of its grid of tokens
  /// A row of the model's hidden size for each position. Null if none of them will be computed.
  std::shared_ptr<const float> embeddings;

  [[nodiscard]] std::size_t end() const { return position + length; }
};

/// The span that holds `position`, or null. Spans are in order.
inline const ImageSpan* find_image(std::span<const ImageSpan> images, std::size_t position) {
  const auto found = std::ranges::upper_bound(images, position, {}, &ImageSpan::end);
  return found != images.end() && found->position <= position ? &*found : nullptr;
}

/// Whether `row` has the next position of the sequence that `previous` has.
constexpr bool follows(Row row, Row previous) {
  return row == Row{previous.sequence, previous.position + 1};
}

/// M-RoPE's time, row and column at `position`. An image moves what follows it on by its longer
/// side only.
inline std::array<std::size_t, 3> mrope_position(std::span<const ImageSpan> images,
                                                 std::size_t position) {
  std::size_t skipped = 0;
  for (const ImageSpan& image : images) {
    if (position < image.position) break;
    if (position < image.end()) {
      const std::size_t start = image.position - skipped;
      const std::size_t index = position - image.position;
      return {start, start + (index / image.columns), start + (index % image.columns)};
    }
    skipped += image.length - std::max(image.columns, image.length / image.columns);
  }
  return {position - skipped, position - skipped, position - skipped};
}

}  // namespace thinbit
