// Matmuls with float32's precision, for a router: there a rounding can change the choice.
//
// In the GEMM, each factor is split into two tf32 numbers, and three products of those keep 21 bits
// (3xTF32). A block takes 16 rows, in passes of 2,048 columns. Each warp has one tile of a pass,
// which stays in registers for all the block's tokens. That of the first pass loads before the
// input exists.
#include "cuda/device/stage_ring.cuh"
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
    mma_3xtf32(leading, corrections, a, b);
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

__device__ void store_sum(const PreciseParams& p, std::ptrdiff_t token, int row, float y,
                          float squares) {
  if (token >= p.tokens || row >= p.output.count) return;
  if (p.input.norm_weight != nullptr) y *= inverse_rms(p.input, squares);
  if (p.output.bias != nullptr) y += p.output.bias[row];
  store_output(FusedEpilogue::kStore, p.output, token * p.output.pitch + row, y);
}

/// One warp's sums for a round's tokens: of each row, and then of the input's squares.
using WarpSums = float[kRound][kTileRows + 1];

/// Adds up a round's sums, and those that `carried` has from earlier passes. The last pass stores
/// them. Called by the first kRound * kTileRows threads.
__device__ void finish_round(const PreciseParams& p, int first_token, int first_pair,
                             const WarpSums (&sums)[kPreciseWarps], float2& carried) {
  const int member = static_cast<int>(threadIdx.x) / kTileRows;
  const int own = static_cast<int>(threadIdx.x) % kTileRows;
  auto [y, squares] = first_pair > 0 ? carried : float2{};
#pragma unroll
  for (const WarpSums& part : sums) {
    y += part[member][own];
    squares += part[member][kTileRows];
  }
  carried = {y, squares};
  if (first_pair + kPreciseWarps < p.matrix.strip_pairs()) return;
  store_sum(p, first_token + member, static_cast<int>(blockIdx.x) * kTileRows + own, y, squares);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kPreciseWarps* kWarpLanes)
    precise_gemm(const __grid_constant__ PreciseParams p) {
  __shared__ WarpSums warp_sums[2][kPreciseWarps];  // rounds take turns, which spares a barrier
  __shared__ float2 carried[kPreciseBlockTokens * kTileRows];
  const ProjectionInput& input = p.input;
  const int warp = warp_index();
  const int lane = lane_index();
  const int pairs = p.matrix.strip_pairs();
  const int begin = static_cast<int>(blockIdx.y) * p.block_tokens;
  const int end = min(begin + p.block_tokens, p.tokens);
  pdl_launch_dependents();
  if (const int next = warp + kPreciseWarps; next < pairs) {
    with_float_layout(p.matrix.layout, [&]<Layout L>() THINBIT_INLINE {
      prefetch(float_tile<L>(p.matrix, static_cast<int>(blockIdx.x) * kTileRows, next),
               TileFormat(L).bytes);
    });
  }

  int turn = 0;
#pragma unroll 1
  for (int pair = warp; pair - warp < pairs; pair += kPreciseWarps) {
    LaneWeights weights{};
    if (pair < pairs) weights.load(p, pair);
    pdl_wait();
#pragma unroll 1
    for (int first = begin; first < end; first += kRound, turn ^= 1) {
      const float* row = input_row(input, min(first + lane / 4, end - 1));
      BlockValues values[kTileBlocks];
#pragma unroll
      for (int block = 0; block < kTileBlocks; ++block)
        values[block] = load_block<true>(row, kTileBlocks * pair + block, input.columns);
      Products products;
      float squares = 0;
#pragma unroll
      for (int block = 0; block < kTileBlocks; ++block) {
        squares += dot(values[block], values[block]);
        weights.add(products, block, values[block]);
      }

      auto& round_sums = warp_sums[turn];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        round_sums[warp][2 * (lane % 4) + i % 2][8 * (i / 2) + lane / 4] =
            products.leading[i] + products.corrections[i];
      }
      squares = lane_sum<1, 4>(squares);
      if (lane % 4 == 0) round_sums[warp][lane / 4][kTileRows] = squares;
      __syncthreads();
      if (threadIdx.x < kRound * kTileRows)
        finish_round(p, first, pair - warp, round_sums,
                     carried[(first - begin) * kTileRows + threadIdx.x]);
    }
  }
}

/// For a few tokens, where the GEMM's few blocks would each make several trips to memory. A block
/// takes a few rows and tokens. Up to 3,072 columns, its weights load before the input exists.
extern "C" __global__ void __launch_bounds__(kPreciseGemvThreads)
    precise_gemv(const __grid_constant__ PreciseParams p) {
  constexpr int kRows = kPreciseGemvRows;
  constexpr int kTokens = kPreciseGemvTokens;
  constexpr int kBatch = 3;
  constexpr int kStride = 4 * kPreciseGemvThreads;
  __shared__ float warp_sums[kPreciseGemvThreads / kWarpLanes][kTokens][kRows + 1];
  const ProjectionInput& input = p.input;
  const int first_row = static_cast<int>(blockIdx.x) * kRows;
  const int first_token = static_cast<int>(blockIdx.y) * kTokens;
  pdl_launch_dependents();

  float sums[kTokens][kRows + 1] = {};  // the last is the sum of squares
#pragma unroll 1
  for (int first = 0; first < input.columns; first += kBatch * kStride) {
    const auto column = [&](int i) {
      return first + i * kStride + static_cast<int>(4 * threadIdx.x);
    };
    float4 weights[kBatch][kRows];
    with_float_layout(p.matrix.layout, [&]<Layout L>() THINBIT_INLINE {
#pragma unroll
      for (int i = 0; i < kBatch * kRows; ++i) {
        const int at =
            min(column(i / kRows), (input.columns - 1) & -4);  // past the end, they meet zeros
        weights[i / kRows][i % kRows] = row_weights<L>(p.matrix, first_row + i % kRows, at);
      }
    });
    if (input.norm_weight != nullptr) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const float4 norm_weight = load_four<false>(input.norm_weight, column(i), input.columns);
        for (float4& four : weights[i]) four = four * norm_weight;
      }
    }
    pdl_wait();
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      const float* values = input_row(input, min(first_token + token, p.tokens - 1));
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const float4 x = load_four<true>(values, column(i), input.columns);
#pragma unroll
        for (int row = 0; row < kRows; ++row) sums[token][row] += dot(x, weights[i][row]);
        sums[token][kRows] += dot(x, x);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < kTokens * (kRows + 1); ++i) {
    const float sum = lane_sum(sums[i % kTokens][i / kTokens]);
    if (lane_index() == 0) warp_sums[threadIdx.x / kWarpLanes][i % kTokens][i / kTokens] = sum;
  }
  __syncthreads();
  if (threadIdx.x >= kTokens * kRows) return;
  const int token = static_cast<int>(threadIdx.x) / kRows;
  const int row = static_cast<int>(threadIdx.x) % kRows;
  float y = 0;
  float squares = 0;
#pragma unroll
  for (const auto& part : warp_sums) {
    y += part[token][row];
    squares += part[token][kRows];
  }
  store_sum(p, first_token + token, first_row + row, y, squares);
}

}  // namespace thinbit::cuda
