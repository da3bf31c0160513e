#pragma once

#include "cuda/device/ptx.cuh"
#include "cuda/steps/attention/attention_params.h"

// One token's attention is cut into tasks, each a GQA group over a split of the context.
// kDecodeWarps warps do a task. These are its parts, for the decode kernel and the resident one.
namespace thinbit::cuda {

__device__ __forceinline__ GqaGroup gqa_group_of(const AttentionStep& step, int index,
                                                 int most_heads) {
  const int group = step.heads / step.kv_heads;
  const int gqa_groups = ceil_div(group, most_heads);
  const int first_of_group = index % gqa_groups * most_heads;
  const int kv_head = index / gqa_groups;
  return {kv_head, kv_head * group + first_of_group, min(most_heads, group - first_of_group)};
}

/// How many splits there are follows from how much a row at `position` sees. They begin at
/// multiples of kWarpPositions, so that no warp's positions cross a page.
__device__ __forceinline__ Split split_of(const AttentionStep& step, int position, int most,
                                          int index) {
  const int first = window_start(position, step.window) & -kWarpPositions;
  const int length = position + 1 - first;
  const int positions = max(min_split_positions(head_width(step.head_size)),
                            round_up(ceil_div(length, most), kWarpPositions));
  return {index, ceil_div(length, positions), first + index * positions,
          first + min(length, (index + 1) * positions)};
}

/// A lane's dimensions, 32 apart, of one head's attention over part of the context.
template <int kDimensions>
struct LanePartial {
  float values[kDimensions];  ///< weighted sums, not yet divided by `total`
  float top;                  ///< the highest score, in base 2
  float total;                ///< the sum of the weights, exp2(score - top)

  /// Merges partials over separate positions, by rescaling each to the highest score of all.
  template <int kCount>
  __device__ __forceinline__ static LanePartial merged(const LanePartial (&parts)[kCount]) {
    LanePartial all{.top = parts[0].top};
#pragma unroll
    for (const LanePartial& part : parts) all.top = fmaxf(all.top, part.top);
#pragma unroll
    for (const LanePartial& part : parts) {
      const float weight = fast_exp2(part.top - all.top);
#pragma unroll
      for (int i = 0; i < kDimensions; ++i) all.values[i] += weight * part.values[i];
      all.total += weight * part.total;
    }
    return all;
  }

  [[nodiscard]] __device__ float output(int i) const { return fast_divide(values[i], total); }
};

}  // namespace thinbit::cuda
