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
  const int warp_partials =
      block_partials(width) * std::min(group, kGqaHeads) * partial_floats(width);
  return {.label = "attention",
          .blocks = {gqa_groups, splits, rows},
          .threads = kDecodeWarps * kWarpLanes,
          .shared_bytes = warp_partials * static_cast<int>(sizeof(float))};
}

}  // namespace thinbit::cuda
