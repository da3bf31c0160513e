#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace thinbit {

/// Positions in one page of the KV cache.
inline constexpr std::size_t kPageTokens = 64;

inline constexpr std::size_t kMaxBatchesInFlight = 2;

/// One token to compute: the one that its sequence holds at `position`.
struct Row {
  std::int32_t sequence;
  std::int32_t position;

  friend constexpr bool operator==(const Row&, const Row&) = default;
};

/// One pass through the model. Rows may come in any order, unless the model is recurrent. Then the
/// rows of a sequence are neighbours with consecutive positions, and the first is either position 0
/// or the one after the last that the sequence's state has taken in.
struct Batch {
  std::span<const Row> rows;  ///< 1 to Capacity::rows
  std::size_t outputs = 0;    ///< the last so many rows get logits; up to Capacity::outputs
  /// Whether each output row, all of different sequences, samples a token. It becomes its
  /// sequence's token at position + 1 (which may equal the context size); kNonFiniteLogits is
  /// stored as 0.
  bool sample = false;
};

}  // namespace thinbit
