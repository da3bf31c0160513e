// Attention for a few tokens over the paged cache, with the head norms, RoPE and the KV scatter.
//
// A block serves the query heads of one KV head together, on tensor cores, over one split of the
// context. The grid has room for the longest context; how many splits work follows from the position
// in device memory, and the last of them to finish merges all.
#include "cuda/kernels/attention_params.h"
#include "cuda/kernels/attention_warp.cuh"
#include "cuda/kernels/rope.cuh"

namespace thinbit::cuda {
namespace {

constexpr int kPagePositions = kPageTokens;

/// The cached key of `row`. Its value is a page of keys further on.
template <int kWidth>
__device__ __half* cached_key(const AttentionParams& p, Row row, int kv_head) {
  const std::size_t page = p.sequences.pages[p.sequences.page_index(row)];
  return reinterpret_cast<__half*>(p.cache) +
         ((page * p.kv_heads + kv_head) * 2 * kPagePositions + row.position % kPagePositions) * kWidth;
}

__device__ const float* input_head(const AttentionParams& p, int row_index, int head) {
  return p.input + static_cast<std::ptrdiff_t>(row_index) * p.input_pitch + head * p.head_size;
}

/// Transforms a row's key or value with one warp, into the cache and, unless that is null, `copy`.
template <int kWidth>
__device__ void scatter(const AttentionParams& p, int row_index, Row row, int kv_head, bool value,
                        __half* copy) {
  using Role = typename HeadTransform<kWidth>::Role;
  const HeadTransform<kWidth> transform(p, value ? Role::kValue : Role::kKey, row.position);
  __half* cached = cached_key<kWidth>(p, row, kv_head) + (value ? kPagePositions * kWidth : 0);
  wait_for_predecessor();
  transform.apply(input_head(p, row_index, p.heads + (value ? p.kv_heads : 0) + kv_head),
                  [&](int dimension, __half x) {
                    cached[dimension] = x;
                    if (copy != nullptr) copy[dimension] = x;
                  });
}

template <int kWidth>
__device__ void store_kv(const AttentionParams& p) {
  start_successor();
  const int row_index = static_cast<int>(blockIdx.y);
  const Row row = p.sequences.rows[row_index];
  if (p.sequences.admit(row)) {
    scatter<kWidth>(p, row_index, row, static_cast<int>(blockIdx.x), warp_index() == 1, nullptr);
  }
  wait_for_predecessor();
}

/// One head's partial attentions, `pitch` floats apart, merged by one warp.
template <int kWidth>
struct MergedHead {
  static constexpr int kLaneDimensions = kWidth / 32;

  /// `count` is at most 32.
  __device__ MergedHead(const float* partials, int count, int pitch) {
    const int lane = lane_index();
    const float own_top = lane < count ? partials[lane * pitch + kWidth] : -INFINITY;
    const float own_total = lane < count ? partials[lane * pitch + kWidth + 1] : 0;
    top = lane_max(own_top);
    const float own_weight = exp2f(own_top - top);
    total = lane_sum(own_weight * own_total);
#pragma unroll 8
    for (int part = 0; part < count; ++part) {
      const float weight = __shfl_sync(kAllLanes, own_weight, part);
#pragma unroll
      for (int i = 0; i < kLaneDimensions; ++i) {
        values[i] += weight * partials[part * pitch + 32 * i + lane];
      }
    }
  }

  __device__ void store_partial(float* partial) const {
#pragma unroll
    for (int i = 0; i < kLaneDimensions; ++i) partial[32 * i + lane_index()] = values[i];
    if (lane_index() < 2) partial[kWidth + lane_index()] = lane_index() == 0 ? top : total;
  }

  __device__ void store_output(float* output, int head_size) const {
#pragma unroll
    for (int i = 0; i < kLaneDimensions; ++i) {
      const int dimension = 32 * i + lane_index();
      if (dimension < head_size) output[dimension] = __fdividef(values[i], total);
    }
  }

  float values[kLaneDimensions] = {};
  float top;
  float total;
};

template <int kWidth>
__device__ void attend(const AttentionParams& p) {
  constexpr int kPartial = partial_floats(kWidth);
  __shared__ __align__(16) __half queries[kTeamHeads][kWidth + 32];  // padded against bank conflicts
  __shared__ __align__(16) __half own_kv[2][kWidth];
  extern __shared__ float warp_partials[];  // [warp][head]

  stamp(p.trace, 0);  // TUNE
  if (!(p.experiment & 2)) start_successor();
  const int warp = warp_index();
  const int row_index = static_cast<int>(blockIdx.z);
  const Row row = p.sequences.rows[row_index];
  if (!p.sequences.admit(row)) return wait_for_predecessor();

  const int split = static_cast<int>(blockIdx.y);
  const int length = row.position + 1;
  const int split_positions = max(
      p.min_split_positions, round_up(ceil_div(length, static_cast<int>(gridDim.y)), kSweepPositions));
  const int splits = ceil_div(length, split_positions);
  if (split >= splits) return;
  const int end = min(length, (split + 1) * split_positions);

  const int group = p.heads / p.kv_heads;
  const int teams = ceil_div(group, kTeamHeads);
  const int kv_head = static_cast<int>(blockIdx.x) / teams;
  const int first_of_group = static_cast<int>(blockIdx.x) % teams * kTeamHeads;
  const int first_head = kv_head * group + first_of_group;
  const int heads = min(kTeamHeads, group - first_of_group);

  // Earlier steps wrote the cache, unless store_kv has just run; so it loads during the wait.
  if (!p.attend_stores_kv) wait_for_predecessor();
  const int cached_end = p.attend_stores_kv ? min(end, row.position) : end;
  KvChunk<kWidth> keys;
  KvChunk<kWidth> values;
  const auto chunk_at = [&](int position) {
    return cached_key<kWidth>(p, {row.sequence, min(position, row.position)}, kv_head);
  };
  int position = split * split_positions + warp * kWarpPositions;
  const __half* chunk = chunk_at(position);
  keys.load(chunk, cached_end - position);
  values.load(chunk + kPagePositions * kWidth, cached_end - position);

  // A warp for each query head, then the key and the value. Teams of one KV head store the same.
  const bool stores_kv = p.attend_stores_kv && end == length;
  for (int task = warp; task < heads + (stores_kv ? 2 : 0); task += kAttentionWarps) {
    if (task < heads) {
      const HeadTransform<kWidth> transform(p, HeadTransform<kWidth>::Role::kQuery, row.position);
      wait_for_predecessor();
      stamp(p.trace, 1);  // TUNE
      transform.apply(input_head(p, row_index, first_head + task),
                      [&](int dimension, __half x) { queries[task][dimension] = x; });
    } else {
      scatter<kWidth>(p, row_index, row, kv_head, task > heads, own_kv[task - heads]);
    }
  }
  wait_for_predecessor();
  start_successor();
  __syncthreads();

  stamp(p.trace, 2);  // TUNE
  WarpAttention<kWidth> attention;
  const __half* query = queries[min(lane_index() / 4, heads - 1)];
  for (; position < end; position += kSweepPositions) {
    const int next = position + kSweepPositions;
    chunk = chunk_at(next);
    if (stores_kv) keys.replace(row.position - position, own_kv[0]);
    const uint2 weights = attention.weigh(keys, query, end - position);
    if (next < end) keys.load(chunk, cached_end - next);
    if (stores_kv) values.replace(row.position - position, own_kv[1]);
    attention.add_values(values, weights);
    if (next < end) values.load(chunk + kPagePositions * kWidth, cached_end - next);
  }
  attention.spill(warp_partials + warp * heads * kPartial, heads);
  __syncthreads();

  stamp(p.trace, 3);  // TUNE
  // From here a warp finishes one head.
  const int head = first_head + warp;
  float* output = p.output + static_cast<std::ptrdiff_t>(row_index) * p.output_pitch + head * p.head_size;
  float* split_partials =
      p.partials + (static_cast<std::ptrdiff_t>(row_index) * p.heads + head) * gridDim.y * kPartial;
  if (warp < heads) {
    const MergedHead<kWidth> merged(warp_partials + warp * kPartial, kAttentionWarps, heads * kPartial);
    stamp(p.trace, 4);  // TUNE
    if (splits == 1) return merged.store_output(output, p.head_size);
    merged.store_partial(split_partials + split * kPartial);
  }
  if (splits > 1 && last_block_to_arrive(p.arrivals + row_index * gridDim.x + blockIdx.x, splits) &&
      warp < heads) {
    MergedHead<kWidth>(split_partials, splits, kPartial).store_output(output, p.head_size);
  }
}

}  // namespace

// With 112 registers a block fits beside a single-token GEMV, so the two overlap.
#define THINBIT_ATTENTION_KERNELS(width, registers)                                        \
  extern "C" __global__ void store_kv_##width(const __grid_constant__ AttentionParams p) { \
    store_kv<width>(p);                                                                    \
  }                                                                                        \
  extern "C" __global__ void __maxnreg__(registers)                                        \
      attend_##width(const __grid_constant__ AttentionParams p) {                          \
    attend<width>(p);                                                                      \
  }
THINBIT_ATTENTION_KERNELS(64, 112)
THINBIT_ATTENTION_KERNELS(128, 112)
THINBIT_ATTENTION_KERNELS(256, 255)
extern "C" __global__ void __maxnreg__(160) attend_129(const __grid_constant__ AttentionParams p) { attend<128>(p); }  // TUNE

}  // namespace thinbit::cuda
