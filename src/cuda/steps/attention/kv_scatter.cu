// Head norms and RoPE for a batch, a head to a warp. Keys and values go into their pages, at
// positions read from device memory and checked; queries go to flash attention as fp16.
#include "cuda/steps/attention/rope.cuh"

namespace thinbit::cuda {
namespace {

template <int kWidth>
__device__ void scatter(const ScatterParams& p) {
  __shared__ __align__(16) float staged[kScatterWarps][kWidth];
  const AttentionStep& step = p.step;
  const int row_index = p.first_row + static_cast<int>(blockIdx.x);
  const Row row = step.sequences.rows[row_index];
  pdl_launch_dependents();
  if (!step.sequences.admit(row)) return pdl_wait();

  float* own = staged[warp_index()];
  const auto for_each_head = [&](HeadRole role, int heads, auto store) {
    const HeadTransform<kWidth> transform(step, role, row_index, row.position);
    pdl_wait();
    for (int head = static_cast<int>(blockIdx.y) * kScatterWarps + warp_index(); head < heads;
         head += static_cast<int>(gridDim.y) * kScatterWarps) {
      transform.stage(step.input_head(row_index, role, head), own);
      store(head);
    }
  };
  for (const HeadRole role : {HeadRole::kKey, HeadRole::kValue}) {
    for_each_head(role, step.shares_cache ? 0 : step.kv_heads,
                  [&](int head) { KvRows<kWidth, true>(step, row, head, role).store(own); });
  }
  if (p.queries == nullptr) return;
  for_each_head(HeadRole::kQuery, step.heads, [&](int head) {
    auto* query = reinterpret_cast<unsigned*>(
        p.queries + (static_cast<std::size_t>(row_index) * step.heads + head) * kWidth);
#pragma unroll
    for (int i = 0; i < kWidth / 64; ++i) {
      const int pair = kWarpLanes * i + lane_index();
      query[pair] = pack_halves(own[2 * pair], own[2 * pair + 1]);
    }
  });
}

}  // namespace

#define THINBIT_SCATTER_KERNEL(width)                                                      \
  extern "C" __global__ void kv_scatter_##width(const __grid_constant__ ScatterParams p) { \
    scatter<width>(p);                                                                     \
  }
THINBIT_SCATTER_KERNEL(64)
THINBIT_SCATTER_KERNEL(128)
THINBIT_SCATTER_KERNEL(256)
THINBIT_SCATTER_KERNEL(512)

}  // namespace thinbit::cuda
