// Matrix times one to eight vectors, fused with the norm before it and the epilogue after it.
//
// A block owns a range of strips. Its last warp streams them into a ring and never waits for the
// input, so with dependent launch the ring fills while the kernel before is still running. The
// other warps split each strip's columns, and meet only to add up their partial sums.
#include <type_traits>

#include "cuda/kernels/gemv_params.h"
#include "cuda/kernels/gemv_products.cuh"
#include "cuda/kernels/stage_ring.cuh"

namespace thinbit::cuda {
namespace {

constexpr int kMaxThreads = (kGemvMaxWarps + 1) * kWarpLanes;

/// Called by a warp whose lanes hold the rows of a strip.
__device__ __forceinline__ void store_strip(const ProjectionOutput& output, int strip, int token,
                                            float y) {
  const int lane = lane_index();
  int row = strip * kStripRows + lane;
  if (output.bias != nullptr) y += output.bias[row];
  if (output.epilogue == FusedEpilogue::kSwiGlu) {
    y = silu(y) * __shfl_down_sync(kAllLanes, y, kTileRows);
    row = lane < kTileRows ? strip * kTileRows + lane : output.count;
  }
  if (row < output.count) {
    store_output(output.epilogue,
                 output.values + static_cast<std::ptrdiff_t>(token) * output.pitch + row, y);
  }
}

template <Layout L, class Product>
__device__ __forceinline__ void gemv(const GemvParams& p) {
  extern __shared__ __align__(128) std::byte shared[];
  constexpr int kPairBytes = TileFormat(L).pair_bytes();
  const int warp = warp_index();
  const int warps = p.schedule.warps;
  const int strip_pairs = ceil_div(p.input.columns, kTileColumns);
  const int first_strip = static_cast<int>(blockIdx.x * p.strips / gridDim.x);
  const int end_strip = static_cast<int>((blockIdx.x + 1) * p.strips / gridDim.x);

  start_successor();
  StageRing ring(shared, shared + p.schedule.ring_at, p.schedule.stages, warps * kPairBytes);
  ring.initialize(warps);

  if (warp == warps) {
    const std::byte* next =
        p.tiles + static_cast<std::ptrdiff_t>(first_strip) * strip_pairs * kPairBytes;
    for (int strip = first_strip; strip < end_strip; ++strip) {
      for (int left = strip_pairs; left > 0; left -= warps) {
        const int bytes = min(left, warps) * kPairBytes;
        const Stage stage = ring.reserve();
        stage.copy(0, next, bytes, cache_policy(/*read_once=*/true));
        stage.commit();
        next += bytes;
      }
    }
    StageRing::finish_producing();
    return;
  }

  const typename Product::Input input(p, shared);
  input.prepare(warp);

  const int tokens = input.tokens();
  const int token_pitch = warps * kStripRows;
  auto* partials = reinterpret_cast<float*>(shared + p.schedule.partials_at);
  for (int round = first_strip; round < end_strip; round += p.schedule.round_strips) {
    const int strips = min(p.schedule.round_strips, end_strip - round);
    sync_first(warps * kWarpLanes);  // the input is ready, and the last round's partials are read
    for (int strip = 0; strip < strips; ++strip) {
      Product product;
      for (int first_pair = 0; first_pair < strip_pairs; first_pair += warps) {
        const Stage stage = ring.acquire();
        if (first_pair + warp < strip_pairs) {
          product.add(input, stage.memory + warp * kPairBytes, first_pair + warp);
        }
        stage.release();
      }
      product.spill(partials + strip * tokens * token_pitch + warp * kStripRows, token_pitch,
                    tokens);
    }
    sync_first(warps * kWarpLanes);
    for (int item = warp; item < strips * tokens; item += warps) {
      const int token = item % tokens;
      const float* parts = partials + item * token_pitch + lane_index();
      float y = 0;
#pragma unroll
      for (int part = 0; part < kGemvMaxWarps; ++part) {
        y += part < warps ? parts[part * kStripRows] : 0;
      }
      if (p.input.gain != nullptr) y *= input.norm_factor(token);
      store_strip(p.output, round + item / tokens, token, y);
    }
  }
}

template <Layout L, template <Layout> class IntegerProduct>
using ProductFor = std::conditional_t<L.is_integer(), IntegerProduct<L>, FloatProduct<L>>;

}  // namespace

// Two single-token blocks fit a multiprocessor: one at work, and its successor fetching.
#define THINBIT_GEMV_KERNELS(name, ...)                                                         \
  extern "C" __global__ void __launch_bounds__(kMaxThreads, layouts::name.is_integer() ? 2 : 1) \
      gemv_single_##name(const __grid_constant__ GemvParams p) {                                \
    gemv<layouts::name, ProductFor<layouts::name, SingleTokenProduct>>(p);                      \
  }                                                                                             \
  extern "C" __global__ void __launch_bounds__(kMaxThreads, 1)                                  \
      gemv_multi_##name(const __grid_constant__ GemvParams p) {                                 \
    gemv<layouts::name, ProductFor<layouts::name, MultiTokenProduct>>(p);                       \
  }
THINBIT_LAYOUTS(THINBIT_GEMV_KERNELS)

}  // namespace thinbit::cuda
