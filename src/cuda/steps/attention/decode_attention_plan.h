#pragma once

#include <algorithm>
#include <cstddef>

#include "cuda/runtime/stream.h"
#include "cuda/steps/attention/attention_params.h"

namespace thinbit::cuda {

/// Bounds the partial results and the arrival counters of split contexts.
inline constexpr int kMaxSplitBlocks = 256;

constexpr std::size_t split_partial_bytes(int width) {
  return sizeof(float) * kMaxSplitBlocks * kGqaHeads * partial_floats(width);
}

/// Splits enough to fill the card, if the context can get that long.
inline Launch plan_decode_attention(const AttentionStep& step, int rows,
                                    const DeviceTraits& device) {
  const int group = step.heads / step.kv_heads;
  const int gqa_groups = step.kv_heads * ceil_div(group, kGqaHeads);
  const int blocks = std::min(device.multiprocessors, kMaxSplitBlocks);
  const int splits = std::max(1, std::min(blocks / (gqa_groups * rows), useful_splits(step)));
  const int width = head_width(step.head_size);
  const int least_ring =
      std::max(attention_partial_bytes(width, std::min(group, kGqaHeads)), 2 * kKvStageBytes);
  // Half of a multiprocessor leaves room for another such block, or for a single-token GEMV. A wide
  // head's registers leave none.
  const bool has_company = width <= 128 && (device.dependent_launch || gqa_groups * rows > blocks);
  const int room = device.shared_bytes_for_each(has_company ? 2 : 1) - 1024;
  // Splits vary slowest, so that those which a short context leaves idle are scheduled last.
  return {.label = "attention",
          .blocks = {gqa_groups, rows, splits},
          .threads = kDecodeThreads,
          .shared_bytes = std::max(room, decode_ring_at(width) + least_ring)};
}

}  // namespace thinbit::cuda
