// Looks each token up in a packed matrix, so that a tied head needs no second copy of it.
#include "cuda/kernels/embed_params.h"
#include "cuda/kernels/ptx.cuh"

namespace thinbit::cuda {
namespace {

template <Layout L>
__device__ float weight_at(const std::byte* tile, int row, int column) {
  constexpr TileFormat kFormat(L);
  const int lane = 4 * (row % 8) + column % 16 / 4;
  const int block = column / kBlockColumns;
  const int operand = row / 8 + 2 * (column % kBlockColumns / 16);
  const int element = column % 4;

  if constexpr (!L.is_integer()) {
    const std::byte* value =
        tile + (TileFormat::float_index(lane, block, operand) + element) * (L.bits / 8);
    if constexpr (L.kind == CodeKind::kHalf) return __half2float(load_as<__half>(value));
    if constexpr (L.kind == CodeKind::kFloat) return load_as<float>(value);
    return __uint_as_float(unsigned{load_as<std::uint16_t>(value)} << 16);
  } else {
    const auto bits_of = [&](CodeField field, int field_at) {
      const int at = field_at + field.word_at(lane, field.word(block, operand)) + element;
      const int shift = field.operand_shift(operand) + field.block_shift(block);
      return load_as<std::uint8_t>(tile + at) >> shift & ((1 << field.bits) - 1);
    };
    int code = bits_of(kFormat.low, 0);
    if constexpr (kFormat.high.bits > 0) {
      code |= bits_of(kFormat.high, kFormat.low.bytes()) << kFormat.low.bits;
    }
    const int group = column / L.group;
    const int index = TileFormat::scale_index(row, L.two_level ? 0 : group, kFormat.scale_groups);
    const int sub_index = TileFormat::scale_index(row, group, kFormat.groups);
    const auto factor = [&]<class SubScale>(int halves_at, int bytes_at, SubScale) {
      const float outer = __half2float(load_as<__half>(tile + halves_at + 2 * index));
      return L.two_level ? outer * load_as<SubScale>(tile + bytes_at + sub_index) : outer;
    };
    const float scaled = factor(kFormat.scales_at, kFormat.sub_scales_at, std::int8_t{}) *
                         static_cast<float>(L.stride * code - L.zero);
    if constexpr (!L.has_minimum) return scaled;
    return scaled + factor(kFormat.minima_at, kFormat.sub_minima_at, std::uint8_t{});
  }
}

template <Layout L>
__device__ void embed(const EmbedParams& p) {
  constexpr int kTileBytes = TileFormat(L).bytes;
  start_successor();
  wait_for_predecessor();
  const Row row = p.sequences.rows[blockIdx.y];
  const int column = static_cast<int>(blockIdx.x * kTileColumns + threadIdx.x);
  if (column >= p.table.columns || !p.sequences.admit(row)) return;
  const TokenId token = p.sequences.tokens[p.sequences.token_index(row)];
  const std::size_t pair = static_cast<std::size_t>(token / kStripRows) * gridDim.x + blockIdx.x;
  const std::byte* tile =
      p.table.tiles + (pair * kStripTiles + token % kStripRows / kTileRows) * kTileBytes;
  p.output[static_cast<std::size_t>(blockIdx.y) * p.output_pitch + column] =
      weight_at<L>(tile, token % kTileRows, column % kTileColumns);
}

}  // namespace

#define THINBIT_EMBED_KERNEL(name, ...)                                            \
  extern "C" __global__ void embed_##name(const __grid_constant__ EmbedParams p) { \
    embed<layouts::name>(p);                                                       \
  }
THINBIT_LAYOUTS(THINBIT_EMBED_KERNEL)

}  // namespace thinbit::cuda
