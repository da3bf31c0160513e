// Embedding lookup, a column to a thread, in the packed matrix that a tied head also reads.
#include "cuda/device/hadamard.cuh"
#include "cuda/steps/embedding/embed_params.h"
#include "cuda/weights/float_tile.cuh"
#include "cuda/weights/integer_tile.cuh"

namespace thinbit::cuda {
namespace {

template <Layout L>
__device__ float weight_at(const std::byte* tile, int row, int column) {
  const TilePlace place = place_of(row, column);
  if constexpr (!L.is_integer()) {
    const float4 four = widen<L>(float_weights<L>(tile, place));
    const float2 two = column % 4 < 2 ? float2{four.x, four.y} : float2{four.z, four.w};
    return column % 2 == 0 ? two.x : two.y;
  } else {
    const IntegerTile<L> lane(tile, place.lane);
    unsigned codes = 0;
#pragma unroll
    for (int i = 0; i < kTileBlocks * kBlockOperands; ++i) {
      if (i == kBlockOperands * place.block + place.operand)
        codes = lane.operand(i / kBlockOperands, i % kBlockOperands, 0);
    }
    const auto level =
        static_cast<float>(L.stride * static_cast<int>(codes >> column % 4 * 8 & 0xff) - L.zero);
    const auto [scale, minimum] = lane.scales(column);
    return row < 8 ? fmaf(scale.x, level, minimum.x) : fmaf(scale.y, level, minimum.y);
  }
}

template <Layout L>
__device__ void embed(const EmbedParams& p) {
  constexpr int kTileBytes = TileFormat(L).bytes;
  pdl_launch_dependents();
  load_codebook<L>(kTileColumns);
  pdl_wait();
  const Row row = p.sequences.rows[blockIdx.y];
  const int column = static_cast<int>(blockIdx.x * kTileColumns + threadIdx.x);
  if (column >= p.table.columns || !p.sequences.admit(row)) return;
  const auto value_of = [&](int index) {
    const std::size_t pair = static_cast<std::size_t>(index / kStripRows) * gridDim.x + blockIdx.x;
    const std::byte* tile =
        p.table.tiles + (pair * kStripTiles + index % kStripRows / kTileRows) * kTileBytes;
    return weight_at<L>(tile, index % kTileRows, column % kTileColumns);
  };
  float sum = p.bags == nullptr ? value_of(p.sequences.tokens[p.sequences.token_index(row)]) : 0;
#pragma unroll 1
  for (int i = 0; i < p.bag_size; ++i) {
    const float* pair = p.bags + static_cast<std::size_t>(blockIdx.y) * p.bag_pitch + 2 * i;
    if (pair[0] >= 0 && pair[0] < static_cast<float>(p.table.rows)) {
      sum += pair[1] * value_of(static_cast<int>(pair[0]));
    } else {
      *p.sequences.fault = 1;
    }
  }
  p.output[static_cast<std::size_t>(blockIdx.y) * p.output_pitch + column] = p.scale * sum;
}

}  // namespace

#define THINBIT_EMBED_KERNEL(name, ...)                                            \
  extern "C" __global__ void embed_##name(const __grid_constant__ EmbedParams p) { \
    embed<layouts::name>(p);                                                       \
  }
THINBIT_GPU_LAYOUTS(THINBIT_EMBED_KERNEL)

extern "C" __global__ void unrotate(const __grid_constant__ UnrotateParams p) {
  extern __shared__ __align__(16) float exchange[];
  const int first = static_cast<int>(blockIdx.x * 8 * blockDim.x);
  const int block = static_cast<int>(threadIdx.x / 4);
  const int columns = p.columns - first;
  float* slab = p.values + static_cast<std::size_t>(blockIdx.y) * p.pitch + first;
  pdl_launch_dependents();
  const BlockValues signs = load_block<false>(p.signs + first, block, columns);
  pdl_wait();
  const BlockValues raw = load_block<false>(slab, block, columns);
  store_block(slab, block, columns, hadamard(raw, p.rotation_block, exchange, columns) * signs);
}

}  // namespace thinbit::cuda
