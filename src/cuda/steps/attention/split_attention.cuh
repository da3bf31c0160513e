#pragma once

#include "cuda/device/stage_ring.cuh"
#include "cuda/steps/attention/attention_params.h"
#include "cuda/steps/attention/decode_softmax.cuh"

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

/// Asks for one KV head's part of the page that holds `row` to be brought into L2. Called by a
/// whole warp.
__device__ __forceinline__ void prefetch_page(const AttentionStep& step, Row row, int kv_head) {
  const int bytes = kPagePositions * step.cache.position_bytes(head_width(step.head_size));
  const std::ptrdiff_t page = step.sequences.pages[step.sequences.page_index(row)];
  prefetch(step.cache.pages + (page * step.kv_heads + kv_head) * bytes, bytes);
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

  [[nodiscard]] __device__ float output(int i) const { return __fdividef(values[i], total); }
};

/// A warp's passes over a split. With kValuesAhead it has registers for keys and values at once.
template <int kWidth, bool kQuantized, bool kValuesAhead>
class SplitSweep {
 public:
  using Rows = KvRows<kWidth, kQuantized>;

  /// The cache is read only below `cached_end`.
  __device__ SplitSweep(const AttentionStep& step, Row row, const GqaGroup& gqa, const Split& split,
                        int cached_end, int warp)
      : step_(step),
        row_(row),
        kv_head_(gqa.kv_head),
        position_(split.begin + warp / head_warps(kWidth) * kWarpPositions),
        end_(split.end),
        first_sink_(split.index == 0 && position_ == split.begin ? gqa.first_head : -1),
        cached_end_(min(split.end, cached_end)),
        first_keys_(rows_at(position_, HeadRole::kKey)),
        first_values_(rows_at(position_, HeadRole::kValue)) {}

  /// Its loads hold up any that the warp makes later.
  __device__ void start() {
    keys_.load(first_keys_, cached_end_ - position_);
    if constexpr (kValuesAhead) values_.load(first_values_, cached_end_ - position_);
  }

  [[nodiscard]] __device__ Rows rows_at(int position, HeadRole role) const {
    return Rows(step_, {row_.sequence, min(position, row_.position)}, kv_head_, role);
  }

  /// Leaves the warp's partials of `heads` heads among the block's. patch(chunk, its first
  /// position, role) puts in the keys or values that are not yet in the cache.
  template <class Patch>
  __device__ __forceinline__ void run(const __half (*queries)[query_pitch(kWidth)], int heads,
                                      float* partials, Patch patch) {
    const int own = static_cast<int>(thread_index()) / (kWarpLanes * head_warps(kWidth));
    float* own_partials = partials + own * heads * partial_floats(kWidth);
    WarpAttention<kWidth, Chunk::kRun> attention(own_partials);
    if (step_.sinks != nullptr && first_sink_ >= 0)
      attention.start_from(step_.sinks + first_sink_, heads);
    const int begin = window_start(row_.position, step_.window);
    const __half* query = queries[min(lane_index() / 4, heads - 1)];
    for (; position_ < end_; position_ += sweep_positions(kWidth)) {
      const int next = position_ + sweep_positions(kWidth);
      // A pass over codes is too short to cover the latency of memory. The caller has prefetched
      // the pages before this one.
      if (const int ahead = position_ + min_split_positions(kWidth);
          kQuantized && ahead < cached_end_ && ahead % kPagePositions == 0 &&
          first_own_dimension<kWidth>() == 0) {
        prefetch_page(step_, {row_.sequence, ahead}, kv_head_);
      }
      patch(keys_, position_, HeadRole::kKey);
      const uint2 weights = attention.weigh(keys_, query, begin - position_, end_ - position_);
      if constexpr (!kValuesAhead) load(values_, position_, HeadRole::kValue);
      if (kValuesAhead && next < end_) load(keys_, next, HeadRole::kKey);
      patch(values_, position_, HeadRole::kValue);
      attention.add_values(values_, weights);
      if constexpr (!kValuesAhead) load(keys_, next, HeadRole::kKey);
      if (kValuesAhead && next < end_) load(values_, next, HeadRole::kValue);
    }
    attention.match_barriers(position_ - own * kWarpPositions < end_);
    attention.spill(own_partials, heads);
  }

 private:
  using Chunk = KvChunk<kWidth, kQuantized>;

  __device__ void load(Chunk& chunk, int position, HeadRole role) const {
    chunk.load(rows_at(position, role), cached_end_ - position);
  }

  const AttentionStep& step_;
  Row row_;
  int kv_head_;
  int position_;
  int end_;
  int first_sink_;  // negative unless this warp is the one that counts sinks
  int cached_end_;
  Rows first_keys_;
  Rows first_values_;
  Chunk keys_;
  Chunk values_;
};

}  // namespace thinbit::cuda
