// Attention for single tokens over the paged cache, fused with the head norms, RoPE and KV scatter.
//
// A block serves one GQA group, on tensor cores, over one split of the context (split-KV, as in
// flash-decoding). The grid has room for the longest context; how many splits work follows from the
// position in device memory, and the last of them to finish merges all.
#include "cuda/steps/attention/kv_stream.cuh"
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
__device__ __forceinline__ void store_partial(const LanePartial<kDimensions>& merged,
                                              float* partial) {
  const int lane = lane_index();
#pragma unroll
  for (int i = 0; i < kDimensions; ++i) partial[32 * i + lane] = merged.values[i];
  if (lane < 2) partial[32 * kDimensions + lane] = lane == 0 ? merged.top : merged.total;
}

/// `staged` is shared memory for a head, which the warp has finished reading.
template <int kDimensions>
__device__ __forceinline__ void store_head(const DecodeAttentionParams& p, int row, int head,
                                           const LanePartial<kDimensions>& merged, float* staged) {
  const int size = p.step.head_size;
  const float* gate = p.step.gate(row, head);
  float values[kDimensions];
#pragma unroll
  for (int i = 0; i < kDimensions; ++i) values[i] = merged.output(i);
  if (gate != nullptr) {
#pragma unroll
    for (int i = 0; i < kDimensions; ++i)
      values[i] *= sigmoid(gate[min(32 * i + lane_index(), size - 1)]);
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < kDimensions; ++i) {
    const int dimension = 32 * i + lane_index();
    if (dimension < size) p.step.output_head(row, head)[dimension] = values[i];
    staged[dimension] = values[i];
  }
  if (p.tiled_output.tiles == nullptr) return;
  // By way of shared memory, the warp quantises eight blocks at once.
  __syncwarp();
  const TileWriter writer(p.tiled_output, blockIdx.y);
  const int blocks = size / kBlockColumns;
#pragma unroll 1
  for (int first = 0; first < blocks; first += kWarpLanes / 4) {
    const int block = first + lane_index() / 4;
    writer.write(head * blocks + block, block < blocks, load_block<false>(staged, block, size));
  }
}

/// A warp for each query head, and then for any key and value, which it also stores in the cache.
/// The blocks of a KV head store the same.
template <int kWidth>
__device__ __forceinline__ void transform_inputs(const AttentionStep& step, int row_index, Row row,
                                                 const GqaGroup& gqa, bool stores_kv,
                                                 const AttentionInputs<kWidth>& inputs, int warp) {
#pragma unroll 1
  for (int task = warp; task < gqa.heads + (stores_kv ? 2 : 0); task += kDecodeWarps) {
    const bool is_query = task < gqa.heads;
    const HeadRole kv_role = task == gqa.heads ? HeadRole::kKey : HeadRole::kValue;
    const HeadRole role = is_query ? HeadRole::kQuery : kv_role;
    const int index = is_query ? task : kv_index(role);
    const KvRows<kWidth, /*kQuantized=*/true> cached(step, row, gqa.kv_head, kv_role);
    const HeadTransform<kWidth> transform(step, role, row_index, row.position);
    const float* head =
        step.input_head(row_index, role, is_query ? gqa.first_head + task : gqa.kv_head);
    pdl_wait();
    inputs.put(role, index, step.cache.types,
               [&](auto store) THINBIT_INLINE { transform.apply(head, store); });
    if (!is_query) cached.copy_single(inputs.fresh[index]);
  }
}

__device__ __forceinline__ int dynamic_shared_bytes() {
  int bytes = 0;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return bytes;
}

template <int kWidth>
__device__ __forceinline__ void attend(const DecodeAttentionParams& p) {
  constexpr int kPartial = partial_floats(kWidth);
  constexpr int kConsumerThreads = kDecodeWarps * kWarpLanes;
  extern __shared__ __align__(128) std::byte shared[];

  const AttentionStep& step = p.step;
  const int warp = warp_index();
  const int row_index = p.first_row + static_cast<int>(blockIdx.y);
  const Row row = step.sequences.rows[row_index];
  std::byte* ring_memory = shared + decode_ring_at(kWidth);
  const int ring_bytes = dynamic_shared_bytes() - decode_ring_at(kWidth);
  ByteRing ring(shared, ring_memory, ring_bytes);
  ring.initialize(kDecodeWarps);
  __syncthreads();
  if (!step.sequences.admit(row)) return pdl_wait();
  const Split split =
      split_of(step, row.position, static_cast<int>(gridDim.z), static_cast<int>(blockIdx.z));
  if (!split.exists()) return;
  const GqaGroup gqa = gqa_group_of(step, static_cast<int>(blockIdx.x), kGqaHeads);
  const int heads = gqa.heads;

  if (warp == kDecodeWarps) {
    // Unless another kernel has stored this batch's keys, earlier batches wrote the cache, and it
    // loads during the wait.
    if (!p.stores_kv) pdl_wait();
    RingProducer producer(ring, /*lead_bytes=*/ring_bytes);
    stream_cache(step, row.sequence, gqa.kv_head, split, producer);
    return StageRing::finish_producing();
  }

  const int fresh_count = p.stores_kv && split.holds(row.position) ? 1 : 0;
  const AttentionInputs<kWidth> inputs(shared + 16 * kRingStages, fresh_count);
  transform_inputs(step, row_index, row, gqa, fresh_count > 0, inputs, warp);
  SplitSweep<kWidth> sweep(step, gqa, split, split.end - fresh_count, inputs, warp);
  pdl_wait();
  pdl_launch_dependents();
  sync_first(kConsumerThreads);
  sweep.run(window_start(row.position, step.window), ring);
  sync_first(kConsumerThreads);
  auto* warp_partials = reinterpret_cast<float*>(ring_memory);
  sweep.spill(warp_partials);
  sync_first(kConsumerThreads);

  // From here a warp finishes one head.
  const int head = gqa.first_head + warp;
  float* split_partials = p.partials + (blockIdx.y * step.heads + head) * gridDim.z * kPartial;
  LanePartial<kWidth / 32> merged{};
  if (warp < heads) {
    merged = merge_head<kWidth>(warp_partials + warp * kPartial, block_partials(kWidth),
                                heads * kPartial);
  }
  if (split.count > 1) {
    if (warp < heads) store_partial(merged, split_partials + split.index * kPartial);
    unsigned* arrivals = p.arrivals + blockIdx.y * gridDim.x + blockIdx.x;
    if (!last_group_to_arrive(arrivals, split.count, kConsumerThreads)) return;
    if (warp < heads) merged = merge_head<kWidth>(split_partials, split.count, kPartial);
  }
  if (warp < heads)
    store_head(p, row_index, head, merged, warp_partials + round_up(warp * kPartial, 4));
}

}  // namespace

#define THINBIT_DECODE_KERNEL(width, blocks)                                      \
  extern "C" __global__ void __launch_bounds__(kDecodeThreads, blocks)            \
      decode_attention_##width(const __grid_constant__ DecodeAttentionParams p) { \
    attend<width>(p);                                                             \
  }
THINBIT_DECODE_KERNEL(64, 2)
THINBIT_DECODE_KERNEL(128, 2)
THINBIT_DECODE_KERNEL(256, 1)
THINBIT_DECODE_KERNEL(512, 1)

}  // namespace thinbit::cuda
