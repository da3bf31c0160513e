// Attention for single tokens over the paged cache, fused with the head norms, RoPE and KV scatter.
//
// A block serves one GQA group, on tensor cores, over one split of the context (split-KV, as in
// flash-decoding). The grid has room for the longest context; how many splits work follows from the
// position in device memory, and the last of them to finish merges all.
#include "cuda/steps/attention/rope.cuh"
#include "cuda/steps/attention/split_attention.cuh"
#include "cuda/steps/projection/input/tile_writer.cuh"

namespace thinbit::cuda {
namespace {

/// Merges up to 32 partials of one head, `pitch` floats apart. Each lane weighs one of them.
template <int kWidth>
__device__ __forceinline__ auto merge_head(const float* partials, int count, int pitch) {
  const int lane = lane_index();
  const float own_top = lane < count ? partials[lane * pitch + kWidth] : -INFINITY;
  const float own_total = lane < count ? partials[lane * pitch + kWidth + 1] : 0;
  LanePartial<kWidth / 32> all{.top = lane_max(own_top)};
  const float own_weight = fast_exp2(own_top - all.top);
  all.total = lane_sum(own_weight * own_total);
#pragma unroll kWidth <= 128 ? 16 : 8
  for (int part = 0; part < count; ++part) {
    const float weight = __shfl_sync(kAllLanes, own_weight, part);
#pragma unroll
    for (int i = 0; i < kWidth / 32; ++i)
      all.values[i] += weight * partials[part * pitch + 32 * i + lane];
  }
  return all;
}

template <int kDimensions>
__device__ __forceinline__ void store_head(const DecodeAttentionParams& p, int row, int head,
                                           const LanePartial<kDimensions>& merged) {
  const int size = p.step.head_size;
  const float* gate = p.step.gate(row, head);
  float values[kDimensions];
#pragma unroll
  for (int i = 0; i < kDimensions; ++i) {
    values[i] = merged.output(i);
    if (gate != nullptr) values[i] *= sigmoid(gate[min(32 * i + lane_index(), size - 1)]);
  }
#pragma unroll
  for (int i = 0; i < kDimensions; ++i) {
    const int dimension = 32 * i + lane_index();
    if (dimension < size) p.step.output_head(row, head)[dimension] = values[i];
  }
  if (p.tiled_output.tiles == nullptr) return;
  const TileWriter writer(p.tiled_output, blockIdx.z);
#pragma unroll
  for (int i = 0; i < kDimensions; ++i) {
    if (32 * i < size) writer.write_lanes(head * size / kBlockColumns + i, values[i]);
  }
}

template <int kWidth, bool kQuantized>
__device__ void attend(const DecodeAttentionParams& p) {
  constexpr int kPartial = partial_floats(kWidth);
  __shared__ __align__(16) __half queries[kGqaHeads][query_pitch(kWidth)];
  __shared__ __align__(16) float staged_kv[2][kWidth];
  __shared__ __align__(16) __half own_kv[2][kWidth];
  extern __shared__ float warp_partials[];  // [warp][head]

  const AttentionStep& step = p.step;
  const int warp = warp_index();
  const int row_index = p.first_row + static_cast<int>(blockIdx.z);
  const Row row = step.sequences.rows[row_index];
  if (!step.sequences.admit(row)) return pdl_wait();
  const Split split =
      split_of(step, row.position, static_cast<int>(gridDim.y), static_cast<int>(blockIdx.y));
  if (!split.exists()) return;
  const GqaGroup gqa = gqa_group_of(step, static_cast<int>(blockIdx.x), kGqaHeads);
  const int heads = gqa.heads;

  // The small L1 limits the loads in flight, so a block reads L2 twice as fast as memory.
  if (const int position = (split.begin & -kPagePositions) + warp * kPagePositions;
      position < min(split.end, split.begin + min_split_positions(kWidth))) {
    prefetch_page(step, {row.sequence, position}, gqa.kv_head);
  }

  // Unless another kernel has stored this batch's keys, earlier batches wrote the cache, and it
  // loads during the wait.
  if (!p.stores_kv) pdl_wait();
  // The loads of a wide head's keys would hold up those of its norm weights, so they go last.
  constexpr bool kEarly = kWidth <= 128;
  SplitSweep<kWidth, kQuantized, /*kValuesAhead=*/kEarly> sweep(
      step, row, gqa, split, row.position + (p.stores_kv ? 0 : 1), warp);
  if constexpr (kEarly) sweep.start();

  // A warp for each query head, then the key and the value. A KV head's blocks store the same.
  const bool stores_kv = p.stores_kv && split.holds(row.position);
  for (int task = warp; task < heads + (stores_kv ? 2 : 0); task += kDecodeWarps) {
    const HeadRole kv_role = task == heads ? HeadRole::kKey : HeadRole::kValue;
    const HeadTransform<kWidth> transform(step, task < heads ? HeadRole::kQuery : kv_role,
                                          row_index, row.position);
    const auto cached = sweep.rows_at(row.position, kv_role);
    pdl_wait();
    if (task < heads) {
      transform.apply(
          step.input_head(row_index, HeadRole::kQuery, gqa.first_head + task),
          [&](int dimension, float x) { queries[task][dimension] = __float2half_rn(x); });
    } else {
      transform.stage(step.input_head(row_index, kv_role, gqa.kv_head), staged_kv[task - heads]);
      cached.single_at(own_kv[task - heads]).store(staged_kv[task - heads]);
      cached.copy_single(own_kv[task - heads]);
    }
  }
  pdl_wait();
  pdl_launch_dependents();
  if constexpr (!kEarly) sweep.start();
  __syncthreads();

  sweep.run(queries, heads, warp_partials, [&](auto& chunk, int position, HeadRole role) {
    if (stores_kv) chunk.replace(row.position - position, own_kv[kv_index(role)]);
  });
  __syncthreads();

  // From here a warp finishes one head.
  const int head = gqa.first_head + warp;
  const auto finish = [&](const auto& merged)
                          THINBIT_INLINE { store_head(p, row_index, head, merged); };
  float* split_partials = p.partials + (blockIdx.z * step.heads + head) * gridDim.y * kPartial;
  if (warp < heads) {
    const auto merged = merge_head<kWidth>(warp_partials + warp * kPartial, block_partials(kWidth),
                                           heads * kPartial);
    if (split.count == 1) return finish(merged);
    float* partial = split_partials + split.index * kPartial;
#pragma unroll
    for (int i = 0; i < kWidth / 32; ++i) partial[32 * i + lane_index()] = merged.values[i];
    if (lane_index() < 2)
      partial[kWidth + lane_index()] = lane_index() == 0 ? merged.top : merged.total;
  }
  if (split.count > 1 &&
      last_block_to_arrive(p.arrivals + blockIdx.z * gridDim.x + blockIdx.x, split.count) &&
      warp < heads) {
    finish(merge_head<kWidth>(split_partials, split.count, kPartial));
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
THINBIT_DECODE_KERNEL(decode_attention_512, 512, false, 255)
THINBIT_DECODE_KERNEL(decode_attention_quantized_64, 64, true, 136)
THINBIT_DECODE_KERNEL(decode_attention_quantized_128, 128, true, 168)
THINBIT_DECODE_KERNEL(decode_attention_quantized_256, 256, true, 255)
THINBIT_DECODE_KERNEL(decode_attention_quantized_512, 512, true, 255)
// For more blocks than the card has multiprocessors, two of these share one.
THINBIT_DECODE_KERNEL(decode_attention_batch_64, 64, false, 128)
THINBIT_DECODE_KERNEL(decode_attention_batch_128, 128, false, 128)

}  // namespace thinbit::cuda
