#pragma once

#include "cuda/kernels/attention_params.h"
#include "cuda/kernels/decode_softmax.cuh"

// One token's attention is cut into tasks, each a team of query heads over a split of the context.
// kDecodeWarps warps do a task. These are its parts, for the decode kernel and the resident one.
namespace thinbit::cuda {

/// Up to `most_heads` query heads of one KV head.
struct Team {
  __device__ Team(const AttentionStep& step, int index, int most_heads) {
    const int group = step.heads / step.kv_heads;
    const int teams = ceil_div(group, most_heads);
    const int first_of_group = index % teams * most_heads;
    kv_head = index / teams;
    first_head = kv_head * group + first_of_group;
    heads = min(most_heads, group - first_of_group);
  }

  int kv_head;
  int first_head;
  int heads;
};

/// One of the parts of a context. How many there are follows from its length.
struct Split {
  __device__ Split(int length, int most, int own) : index(own) {
    const int positions = max(kMinSplitPositions, round_up(ceil_div(length, most), kWarpPositions));
    count = ceil_div(length, positions);
    begin = index * positions;
    end = min(length, begin + positions);
  }

  [[nodiscard]] __device__ bool exists() const { return index < count; }
  [[nodiscard]] __device__ bool holds(int position) const {
    return position >= begin && position < end;
  }

  int index;
  int count;
  int begin;
  int end;
};

/// A warp's passes over a split. With kValuesAhead it has registers for keys and values at once.
template <int kWidth, bool kQuantized, bool kValuesAhead = true>
class SplitSweep {
 public:
  using Rows = KvRows<kWidth, kQuantized>;

  /// Starts to load the cache, which is read only below `cached_end`.
  __device__ SplitSweep(const AttentionStep& step, Row row, const Team& team, const Split& split,
                        int cached_end, int warp)
      : step_(step),
        row_(row),
        kv_head_(team.kv_head),
        position_(split.begin + warp * kWarpPositions),
        end_(split.end),
        cached_end_(min(split.end, cached_end)) {
    load(keys_, position_, HeadRole::kKey);
    if constexpr (kValuesAhead) load(values_, position_, HeadRole::kValue);
  }

  [[nodiscard]] __device__ Rows rows_at(int position, HeadRole role) const {
    return Rows(step_, {row_.sequence, min(position, row_.position)}, kv_head_, role);
  }

  /// Leaves the warp's partials of `heads` heads. patch(chunk, its first position, role) puts in
  /// the keys or values that are not yet in the cache.
  template <class Patch>
  __device__ __forceinline__ void run(const __half (*queries)[query_pitch(kWidth)], int heads, float* partials,
                      Patch patch) {
    WarpAttention<kWidth, kQuantized> attention;
    const __half* query = queries[min(lane_index() / 4, heads - 1)];
    for (; position_ < end_; position_ += kSweepPositions) {
      const int next = position_ + kSweepPositions;
      patch(keys_, position_, HeadRole::kKey);
      const uint2 weights = attention.weigh(keys_, query, end_ - position_);
      if constexpr (!kValuesAhead) load(values_, position_, HeadRole::kValue);
      if (kValuesAhead && next < end_) load(keys_, next, HeadRole::kKey);
      patch(values_, position_, HeadRole::kValue);
      attention.add_values(values_, weights);
      if constexpr (!kValuesAhead) load(keys_, next, HeadRole::kKey);
      if (kValuesAhead && next < end_) load(values_, next, HeadRole::kValue);
    }
    attention.spill(partials, heads);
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
  int cached_end_;
  Chunk keys_;
  Chunk values_;
};

/// One head's partial attentions, `pitch` floats apart, merged by one warp.
template <int kWidth>
struct MergedHead {
  static constexpr int kLaneDimensions = kWidth / 32;

  /// `count` is at most 32. The heads may be narrower than kWidth.
  __device__ __forceinline__ MergedHead(const float* partials, int count, int pitch,
                                        int head_width = kWidth)
      : width(head_width) {
    const int lane = lane_index();
    const float own_top = lane < count ? partials[lane * pitch + width] : -INFINITY;
    const float own_total = lane < count ? partials[lane * pitch + width + 1] : 0;
    top = lane_max(own_top);
    const float own_weight = fast_exp2(own_top - top);
    total = lane_sum(own_weight * own_total);
#pragma unroll kWidth <= 128 ? 16 : 8
    for (int part = 0; part < count; ++part) {
      const float weight = __shfl_sync(kAllLanes, own_weight, part);
#pragma unroll
      for (int i = 0; i < kLaneDimensions; ++i) {
        if (32 * i < width) values[i] += weight * partials[part * pitch + 32 * i + lane];
      }
    }
  }

  __device__ void store_partial(float* partial) const {
#pragma unroll
    for (int i = 0; i < kLaneDimensions; ++i) {
      if (32 * i < width) partial[32 * i + lane_index()] = values[i];
    }
    if (lane_index() < 2) partial[width + lane_index()] = lane_index() == 0 ? top : total;
  }

  /// `gate` is null if there is none.
  __device__ void store_output(float* output, const float* gate, int head_size) const {
    float gated[kLaneDimensions];
#pragma unroll
    for (int i = 0; i < kLaneDimensions; ++i) gated[i] = __fdividef(values[i], total);
    if (gate != nullptr) {
#pragma unroll
      for (int i = 0; i < kLaneDimensions; ++i) {
        gated[i] *= sigmoid(gate[min(32 * i + lane_index(), head_size - 1)]);
      }
    }
#pragma unroll
    for (int i = 0; i < kLaneDimensions; ++i) {
      const int dimension = 32 * i + lane_index();
      if (dimension < head_size) output[dimension] = gated[i];
    }
  }

  int width;
  float values[kLaneDimensions] = {};
  float top;
  float total;
};

}  // namespace thinbit::cuda
