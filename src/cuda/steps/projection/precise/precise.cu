// A matmul in float32, off the tensor cores, for a router: there a rounding can change the choice.
//
// A block takes 16 rows, and each of its warps every 16th tile of them. Up to 2,048 columns that is
// one tile, which stays in registers for all the block's tokens and loads before the input exists.
#include "cuda/steps/projection/precise/precise_params.h"
#include "cuda/steps/projection/projection_io.cuh"
#include "cuda/weights/float_tile.cuh"

namespace thinbit::cuda {
namespace {

constexpr int kRound = kPreciseRoundTokens;
constexpr int kOperands = kTileBlocks * kBlockOperands;

/// A lane's 32 columns of rows g and g + 8 of a tile.
struct LaneWeights {
  __device__ __forceinline__ void load(const PackedMatrix& matrix, int pair) {
    const int row = static_cast<int>(blockIdx.x) * kTileRows + lane_index() / 4;
    with_float_layout(matrix.layout, [&]<Layout L>() THINBIT_INLINE {
      const std::byte* tile = float_tile<L>(matrix, row, pair);
#pragma unroll
      for (int i = 0; i < kOperands; ++i) {
        fours[i] = widen<L>(
            float_weights<L>(tile, {lane_index(), i / kBlockOperands, i % kBlockOperands}));
      }
    });
  }

  /// Adds their products with a tile's columns of one token.
  __device__ __forceinline__ void add(float2& sums, const float4* columns) const {
    const auto add_dot = [](float sum, float4 a, float4 b) {
      return fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, fmaf(a.w, b.w, sum))));
    };
#pragma unroll
    for (int i = 0; i < kOperands; i += 2) {
      const float4 x = columns[2 * i + lane_index() % 4];
      sums = {add_dot(sums.x, fours[i], x), add_dot(sums.y, fours[i + 1], x)};
    }
  }

  float4 fours[kOperands];
};

/// One warp's sums for a round's tokens: of each row, and then of the input's squares.
using WarpSums = float[kRound][kTileRows + 1];

/// Called by the first kRound * kTileRows threads.
__device__ void store_round(const PreciseParams& p, int first_token,
                            const WarpSums (&sums)[kPreciseWarps]) {
  const int member = static_cast<int>(threadIdx.x) / kTileRows;
  const int own = static_cast<int>(threadIdx.x) % kTileRows;
  float y = 0;
  float squares = 0;
#pragma unroll
  for (const WarpSums& part : sums) {
    y += part[member][own];
    squares += part[member][kTileRows];
  }
  const std::ptrdiff_t token = first_token + member;
  const int row = static_cast<int>(blockIdx.x) * kTileRows + own;
  if (token >= p.tokens || row >= p.output.count) return;
  if (p.input.norm_weight != nullptr) y *= inverse_rms(p.input, squares);
  if (p.output.bias != nullptr) y += p.output.bias[row];
  store_output(FusedEpilogue::kStore, p.output, token * p.output.pitch + row, y);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kPreciseWarps* kWarpLanes)
    precise_matmul(const __grid_constant__ PreciseParams p) {
  __shared__ float4 staged[kPreciseWarps][kRound][kWarpLanes];
  __shared__ WarpSums warp_sums[2][kPreciseWarps];  // rounds take turns, which spares a barrier
  const ProjectionInput& input = p.input;
  const int warp = warp_index();
  const int lane = lane_index();
  const int pairs = p.matrix.strip_pairs();
  const int begin = static_cast<int>(blockIdx.y) * p.block_tokens;
  const int end = min(begin + p.block_tokens, p.tokens);
  pdl_launch_dependents();

  LaneWeights weights;
#pragma unroll 1
  for (int first = begin; first < end; first += kRound) {
    float2 sums[kRound] = {};
    float squares[kRound] = {};
#pragma unroll 1
    for (int pair = warp; pair < pairs; pair += kPreciseWarps) {
      if (first == begin || pairs > kPreciseWarps) weights.load(p.matrix, pair);
      const int column = pair * kTileColumns + 4 * lane;
      const float4 norm_weight = input.norm_weight != nullptr
                                     ? load_four<true>(input.norm_weight, column, input.columns)
                                     : float4{1, 1, 1, 1};
      pdl_wait();
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kRound; ++i) {
        const float4 x =
            load_four<true>(input_row(input, min(first + i, end - 1)), column, input.columns);
        squares[i] += dot(x, x);
        staged[warp][i][lane] = x * norm_weight;
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kRound; ++i) weights.add(sums[i], staged[warp][i]);
    }

    auto& round_sums = warp_sums[first / kRound % 2];
#pragma unroll
    for (int i = 0; i < kRound; ++i) {
      const float3 total{lane_sum<1, 4>(sums[i].x), lane_sum<1, 4>(sums[i].y),
                         lane_sum(squares[i])};
      if (lane % 4 < 2)
        round_sums[warp][i][lane / 4 + 8 * (lane % 4)] = lane % 4 == 0 ? total.x : total.y;
      if (lane == 0) round_sums[warp][i][kTileRows] = total.z;
    }
    __syncthreads();
    if (threadIdx.x < kRound * kTileRows) store_round(p, first, round_sums);
  }
}

}  // namespace thinbit::cuda
