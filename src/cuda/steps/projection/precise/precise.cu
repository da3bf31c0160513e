// A matmul with nearly float32's precision, for a router: there a rounding can change the choice.
// Each factor is split into two tf32 numbers, and three products of those keep 21 bits (3xTF32).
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

/// Sums as an mma leaves them. The corrections have sums of their own, where they lose no bits.
struct Products {
  __device__ __forceinline__ void add(float4 a, float2 b) {
    // The tensor cores ignore a float's low 13 bits, so it is its own leading part.
    const auto rest = [](float x) {
      return __float_as_uint(x - __uint_as_float(__float_as_uint(x) & 0xffffe000U));
    };
    mma_tf32(leading, bit_cast<uint4>(a), bit_cast<uint2>(b));
    mma_tf32(corrections, {rest(a.x), rest(a.y), rest(a.z), rest(a.w)}, bit_cast<uint2>(b));
    mma_tf32(corrections, bit_cast<uint4>(a), {rest(b.x), rest(b.y)});
  }

  float leading[4] = {};
  float corrections[4] = {};
};

/// A lane's 32 columns of rows g and g + 8 of a tile, times the norm's weights.
struct LaneWeights {
  __device__ __forceinline__ void load(const PreciseParams& p, int pair) {
    const PackedMatrix& matrix = p.matrix;
    const int row = static_cast<int>(blockIdx.x) * kTileRows + lane_index() / 4;
    with_float_layout(matrix.layout, [&]<Layout L>() THINBIT_INLINE {
      const std::byte* tile = float_tile<L>(matrix, row, pair);
#pragma unroll
      for (int i = 0; i < kOperands; ++i) {
        fours[i] = widen<L>(
            float_weights<L>(tile, {lane_index(), i / kBlockOperands, i % kBlockOperands}));
      }
    });
    if (p.input.norm_weight == nullptr) return;
#pragma unroll
    for (int i = 0; i < kOperands; ++i) {
      const int column = pair * kTileColumns +
                         operand_column(lane_index(), i / kBlockOperands, i % kBlockOperands);
      fours[i] = fours[i] * load_four<false>(p.input.norm_weight, column, p.input.columns);
    }
  }

  /// Adds their products with a block of the token that this lane supplies.
  __device__ __forceinline__ void add(Products& products, int block, const BlockValues& x) const {
    const float4* own = fours + kBlockOperands * block;
    // An mma of depth 8 takes one weight from each operand.
    products.add({own[0].x, own[1].x, own[2].x, own[3].x}, {x.near.x, x.far.x});
    products.add({own[0].y, own[1].y, own[2].y, own[3].y}, {x.near.y, x.far.y});
    products.add({own[0].z, own[1].z, own[2].z, own[3].z}, {x.near.z, x.far.z});
    products.add({own[0].w, own[1].w, own[2].w, own[3].w}, {x.near.w, x.far.w});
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
    const float* row = input_row(input, min(first + lane / 4, end - 1));
    Products products;
    float squares = 0;
#pragma unroll 1
    for (int pair = warp; pair < pairs; pair += kPreciseWarps) {
      if (first == begin || pairs > kPreciseWarps) weights.load(p, pair);
      pdl_wait();
      BlockValues values[kTileBlocks];
#pragma unroll
      for (int block = 0; block < kTileBlocks; ++block)
        values[block] = load_block<true>(row, kTileBlocks * pair + block, input.columns);
#pragma unroll
      for (int block = 0; block < kTileBlocks; ++block) {
        squares += dot(values[block], values[block]);
        weights.add(products, block, values[block]);
      }
    }

    auto& round_sums = warp_sums[first / kRound % 2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      round_sums[warp][2 * (lane % 4) + i % 2][8 * (i / 2) + lane / 4] =
          products.leading[i] + products.corrections[i];
    }
    squares = lane_sum<1, 4>(squares);
    if (lane % 4 == 0) round_sums[warp][lane / 4][kTileRows] = squares;
    __syncthreads();
    if (threadIdx.x < kRound * kTileRows) store_round(p, first, round_sums);
  }
}

}  // namespace thinbit::cuda
