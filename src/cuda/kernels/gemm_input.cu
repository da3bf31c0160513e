// Norms a batch of tokens and rewrites it in tiles, in one of the forms that the GEMM multiplies.
#include "cuda/kernels/gemm_params.h"
#include "cuda/kernels/projection_io.cuh"

namespace thinbit::cuda {
namespace {

/// Where this block's token lies among the tiles.
struct TokenPlace {
  __device__ TokenPlace(const GemmInputParams& p, GemmInputKind kind)
      : column_tiles(ceil_div(p.input.columns, kTileColumns)),
        tile_bytes(p.tile_tokens * gemm_token_bytes(kind)),
        slot(static_cast<int>(blockIdx.x) % p.tile_tokens),
        first_tile(p.tiles + static_cast<std::ptrdiff_t>(blockIdx.x / p.tile_tokens) *
                                 column_tiles * tile_bytes) {}

  [[nodiscard]] __device__ std::byte* tile(int index) const {
    return first_tile + index * tile_bytes;
  }

  int column_tiles;
  int tile_bytes;
  int slot;
  std::byte* first_tile;
};

/// Called by the whole block.
__device__ float norm_factor(const ProjectionInput& input, float squares) {
  if (input.gain == nullptr) return 1;
  return inverse_rms(input, across_block(squares, 0.0F, [](float a, float b) { return a + b; }));
}

template <int kUnits>
__device__ void to_int8(const GemmInputParams& p, GemmInputKind kind) {
  const ProjectionInput& input = p.input;
  const TokenPlace place(p, kind);
  const float* row = input_row(input, static_cast<int>(blockIdx.x));
  const int quarter = lane_index() % 4;
  const int blocks = place.column_tiles * kTileBlocks;
  start_successor();
  wait_for_predecessor();
  float squares = 0;
  for (int block = static_cast<int>(threadIdx.x / 4); block < round_up(blocks, 8);
       block += static_cast<int>(blockDim.x / 4)) {
    BlockValues values = load_block<false>(row, block, input.columns);
    squares += sum_of_squares(values);
    if (input.gain != nullptr)
      values = values * load_block<false>(input.gain, block, input.columns);
    const auto quantized = quantize<kUnits>(values);
    if (block >= blocks) continue;
    std::byte* tile = place.tile(block / kTileBlocks);
    auto* codes = reinterpret_cast<uint2*>(tile + place.slot * kTileColumns);
    codes[4 * ((block ^ place.slot) % kTileBlocks) + quarter] = quantized.codes;
    if (quarter < kUnits) {
      auto* units = reinterpret_cast<float2*>(tile + p.tile_tokens * kTileColumns);
      const auto [step, sum] = quantized.unit_of_lane();
      // Two spare bits make the step's product with kIntegerBias exact.
      units[(block % kTileBlocks * kUnits + quarter) * p.tile_tokens + place.slot] = {
          __uint_as_float(__float_as_uint(step) & ~3U), sum};
    }
  }
  const float factor = norm_factor(input, squares);
  if (threadIdx.x == 0) p.factors[blockIdx.x] = factor;
}

/// 16 columns of a token, after the norm's gain.
struct Run {
  __device__ Run(const ProjectionInput& input, int index) {
    const float* row = input_row(input, static_cast<int>(blockIdx.x));
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      const int at = 16 * index + 4 * q;
      fours[q] = load_four<true>(row, at, input.columns);
      squares += sum_of_squares(fours[q]);
      if (input.gain != nullptr)
        fours[q] = fours[q] * load_four<true>(input.gain, at, input.columns);
      largest = max(largest, largest_magnitude(fours[q]));
    }
  }

  /// Lane q unpacks weights 4q, 4q + 2, 4q + 1 and 4q + 3, where the mma expects 2q, 2q + 1, 2q + 8
  /// and 2q + 9.
  __device__ void store(const GemmInputParams& p, const TokenPlace& place, int index,
                        float scale) const {
    const auto low = [&](int q) { return pack_halves(scale * fours[q].x, scale * fours[q].z); };
    const auto high = [&](int q) { return pack_halves(scale * fours[q].y, scale * fours[q].w); };
    auto* chunks = reinterpret_cast<uint4*>(place.tile(index / 8)) +
                   8 * (index / 4 % 2 * p.tile_tokens + place.slot);
    chunks[(2 * index ^ place.slot) % 8] = {low(0), low(1), low(2), low(3)};
    chunks[((2 * index + 1) ^ place.slot) % 8] = {high(0), high(1), high(2), high(3)};
  }

  float4 fours[4];
  float squares = 0;
  unsigned largest = 0;
};

__device__ void to_half(const GemmInputParams& p) {
  const TokenPlace place(p, GemmInputKind::kHalf);
  const int runs = 8 * place.column_tiles;
  const int first = static_cast<int>(threadIdx.x);
  const int stride = static_cast<int>(blockDim.x);
  start_successor();
  wait_for_predecessor();

  const Run kept(p.input, first);  // most rows have no more, and are read once
  float squares = kept.squares;
  unsigned largest = kept.largest;
  for (int index = first + stride; index < runs; index += stride) {
    const Run run(p.input, index);
    squares += run.squares;
    largest = max(largest, run.largest);
  }
  // The largest value becomes 2^15: no outlier overflows, and values 2^29 times smaller keep all
  // bits.
  const float top =
      __uint_as_float(across_block(largest, 0U, [](unsigned a, unsigned b) { return max(a, b); }));
  const float scale = top > 1e-30F ? 0x1p15F / top : 0;
  if (first < runs) kept.store(p, place, first, scale);
  for (int index = first + stride; index < runs; index += stride) {
    Run(p.input, index).store(p, place, index, scale);
  }
  const float factor = norm_factor(p.input, squares) * top * 0x1p-15F;
  if (threadIdx.x == 0) p.factors[blockIdx.x] = factor;
}

}  // namespace

extern "C" __global__ void __launch_bounds__(1024)
    gemm_input_half(const __grid_constant__ GemmInputParams p) {
  to_half(p);
}
extern "C" __global__ void __launch_bounds__(1024)
    gemm_input_int8_by_16(const __grid_constant__ GemmInputParams p) {
  to_int8<2>(p, GemmInputKind::kInt8By16);
}
extern "C" __global__ void __launch_bounds__(1024)
    gemm_input_int8_by_32(const __grid_constant__ GemmInputParams p) {
  to_int8<1>(p, GemmInputKind::kInt8By32);
}

}  // namespace thinbit::cuda
