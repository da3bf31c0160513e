// Attention for single tokens over the paged cache, fused with the head norms, RoPE and KV scatter.
//
// A block serves the query heads of one KV head together, on tensor cores, over one split of the
// context. The grid has room for the longest context; how many splits work follows from the
// position in device memory, and the last of them to finish merges all.
#include "cuda/kernels/attention_params.h"
#include "cuda/kernels/decode_softmax.cuh"
#include "cuda/kernels/rope.cuh"

namespace thinbit::cuda {
namespace {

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
    const float own_weight = fast_exp2(own_top - top);
    total = lane_sum(own_weight * own_total);
#pragma unroll 16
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

  __device__ void store_output(const AttentionStep& step, int row, int head) const {
    float factors[kLaneDimensions];
    const float* gate = step.gate(row, head);
#pragma unroll
    for (int i = 0; i < kLaneDimensions; ++i) {
      const int dimension = min(32 * i + lane_index(), step.head_size - 1);
      factors[i] = __fdividef(gate != nullptr ? sigmoid(gate[dimension]) : 1, total);
    }
#pragma unroll
    for (int i = 0; i < kLaneDimensions; ++i) {
      const int dimension = 32 * i + lane_index();
      if (dimension < step.head_size)
        step.output_head(row, head)[dimension] = values[i] * factors[i];
    }
  }

  float values[kLaneDimensions] = {};
  float top;
  float total;
};

template <int kWidth, bool kQuantized>
__device__ void attend(const DecodeAttentionParams& p) {
  using Rows = KvRows<kWidth, kQuantized>;
  constexpr int kPartial = partial_floats(kWidth);
  __shared__ __align__(16)
      __half queries[kTeamHeads][kWidth + 32];  // padded against bank conflicts
  __shared__ __align__(16) float staged_kv[2][kWidth];
  __shared__ __align__(16) __half own_kv[2][kWidth];
  extern __shared__ float warp_partials[];  // [warp][head]

  const AttentionStep& step = p.step;
  const int warp = warp_index();
  const int row_index = p.first_row + static_cast<int>(blockIdx.z);
  const Row row = step.sequences.rows[row_index];
  if (!step.sequences.admit(row)) return wait_for_predecessor();

  const int split = static_cast<int>(blockIdx.y);
  const int length = row.position + 1;
  const int split_positions = max(
      kMinSplitPositions, round_up(ceil_div(length, static_cast<int>(gridDim.y)), kWarpPositions));
  const int splits = ceil_div(length, split_positions);
  if (split >= splits) return;
  const int end = min(length, (split + 1) * split_positions);

  const int group = step.heads / step.kv_heads;
  const int teams = ceil_div(group, kTeamHeads);
  const int kv_head = static_cast<int>(blockIdx.x) / teams;
  const int first_of_group = static_cast<int>(blockIdx.x) % teams * kTeamHeads;
  const int first_head = kv_head * group + first_of_group;
  const int heads = min(kTeamHeads, group - first_of_group);
  const auto rows_at = [&](int position, HeadRole role) {
    return Rows(step, {row.sequence, min(position, row.position)}, kv_head, role);
  };

  // Unless the scatter kernel has just run, earlier steps wrote the cache, and it loads during the
  // wait.
  if (!p.stores_kv) wait_for_predecessor();
  const int cached_end = p.stores_kv ? min(end, row.position) : end;
  int position = split * split_positions + warp * kWarpPositions;
  KvChunk<kWidth, kQuantized> keys;
  KvChunk<kWidth, kQuantized> values;
  keys.load(rows_at(position, HeadRole::kKey), cached_end - position);
  values.load(rows_at(position, HeadRole::kValue), cached_end - position);

  // A warp for each query head, then the key and the value. Teams of one KV head store the same.
  const bool stores_kv = p.stores_kv && end == length;
  for (int task = warp; task < heads + (stores_kv ? 2 : 0); task += kDecodeWarps) {
    const HeadRole kv_role = task == heads ? HeadRole::kKey : HeadRole::kValue;
    const HeadTransform<kWidth> transform(step, task < heads ? HeadRole::kQuery : kv_role,
                                          row.position);
    const Rows cached = rows_at(row.position, kv_role);
    wait_for_predecessor();
    if (task < heads) {
      transform.apply(row_index, first_head + task, [&](int dimension, float x) {
        queries[task][dimension] = __float2half_rn(x);
      });
    } else {
      transform.stage(row_index, kv_head, staged_kv[task - heads]);
      cached.single_at(own_kv[task - heads]).store(staged_kv[task - heads]);
      cached.store(staged_kv[task - heads]);
    }
  }
  wait_for_predecessor();
  start_successor();
  __syncthreads();

  WarpAttention<kWidth, kQuantized> attention;
  const __half* query = queries[min(lane_index() / 4, heads - 1)];
  for (; position < end; position += kSweepPositions) {
    const int next = position + kSweepPositions;
    const Rows next_keys = rows_at(next, HeadRole::kKey);
    const Rows next_values = rows_at(next, HeadRole::kValue);
    if (stores_kv) keys.replace(row.position - position, next_keys.single_at(own_kv[0]));
    const uint2 weights = attention.weigh(keys, query, end - position);
    if (next < end) keys.load(next_keys, cached_end - next);
    if (stores_kv) values.replace(row.position - position, next_values.single_at(own_kv[1]));
    attention.add_values(values, weights);
    if (next < end) values.load(next_values, cached_end - next);
  }
  attention.spill(warp_partials + warp * heads * kPartial, heads);
  __syncthreads();

  // From here a warp finishes one head.
  const int head = first_head + warp;
  float* split_partials = p.partials + (blockIdx.z * step.heads + head) * gridDim.y * kPartial;
  if (warp < heads) {
    const MergedHead<kWidth> merged(warp_partials + warp * kPartial, kDecodeWarps,
                                    heads * kPartial);
    if (splits == 1) return merged.store_output(step, row_index, head);
    merged.store_partial(split_partials + split * kPartial);
  }
  if (splits > 1 &&
      last_block_to_arrive(p.arrivals + blockIdx.z * gridDim.x + blockIdx.x, splits) &&
      warp < heads) {
    MergedHead<kWidth>(split_partials, splits, kPartial).store_output(step, row_index, head);
  }
}

}  // namespace

// With 136 registers a block fits beside a single-token GEMV, so the two overlap, and not beside
// another of its own.
#define THINBIT_DECODE_KERNEL(name, width, quantized, registers) \
  extern "C" __global__ void __maxnreg__(registers)              \
      name(const __grid_constant__ DecodeAttentionParams p) {    \
    attend<width, quantized>(p);                                 \
  }
THINBIT_DECODE_KERNEL(decode_attention_64, 64, false, 136)
THINBIT_DECODE_KERNEL(decode_attention_128, 128, false, 136)
THINBIT_DECODE_KERNEL(decode_attention_256, 256, false, 255)
THINBIT_DECODE_KERNEL(decode_attention_quantized_64, 64, true, 136)
THINBIT_DECODE_KERNEL(decode_attention_quantized_128, 128, true, 168)
THINBIT_DECODE_KERNEL(decode_attention_quantized_256, 256, true, 255)

}  // namespace thinbit::cuda
