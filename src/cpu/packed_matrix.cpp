#include "cpu/packed_matrix.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

namespace thinbit::cpu {
namespace {

std::size_t tile_bytes(const Layout& layout, std::size_t columns) {
  std::size_t bytes = 0;
  with_layout(layout, [&]<Layout L>(const char*) {
    if constexpr (L.is_integer()) {
      bytes = ceil_div(columns, kSliceWeights) * sizeof(TileSlice<L>);
    } else {
      bytes = round_up(columns, kBlockColumns) * sizeof(TileColumn<L>);
    }
  });
  return bytes;
}

/// Packs one plane of a row's 32 codes, a quad at a time.
template <Plane P>
void pack_plane(const std::uint8_t* codes, std::size_t row, QuadBytes* vectors) {
  std::array<std::uint32_t, P.width> lanes{};
  for (std::size_t quad = 0; quad < kBlockQuads; ++quad) {
    std::uint32_t four = 0;
    std::memcpy(&four, codes + (quad * kQuadColumns), sizeof four);
    lanes[P.vector(quad) - P.first_bit] |= ((four >> P.first_bit) & P.lane_mask()) << P.shift(quad);
  }
  for (std::size_t i = 0; i < P.width; ++i) {
    std::memcpy(&vectors[P.first_bit + i][row * kQuadColumns], &lanes[i], sizeof lanes[i]);
  }
}

template <Layout L>
void pack_slice(const Slice& slice, std::size_t row, TileSlice<L>& packed) {
  using Block = CodeBlock<L.bits>;
  for (std::size_t block = 0; block < kSliceBlocks; ++block) {
    const std::uint8_t* codes = &slice.codes[block * kBlockColumns];
    QuadBytes* vectors = packed.blocks[block].vectors.data();
    pack_plane<Block::kLow>(codes, row, vectors);
    if constexpr (Block::kHigh.width > 0) pack_plane<Block::kHigh>(codes, row, vectors);
  }
  for (std::size_t i = 0; i < TileSlice<L>::kScales; ++i) {
    packed.scales[i][row] = slice.scales[i];
    if constexpr (L.has_minimum) packed.minima[i][row] = slice.minima[i];
  }
  if constexpr (L.two_level) {
    for (std::size_t group = 0; group < TileSlice<L>::kGroups; ++group) {
      packed.sub_scales[group][row] = slice.sub_scales[group];
      if constexpr (L.has_minimum) packed.sub_minima[group][row] = slice.sub_minima[group];
    }
  }
}

template <Layout L>
void pack_row(const Matrix& matrix, std::size_t row, std::span<Slice> slices, void* tile) {
  const std::span<const std::byte> source = matrix.row(row);
  if constexpr (L.is_integer()) {
    matrix.type->read_slices(source, slices.data());
    auto* packed = static_cast<TileSlice<L>*>(tile);
    for (const Slice& slice : slices) pack_slice<L>(slice, row % kTileRows, *packed++);
  } else {
    constexpr std::size_t kBytes = sizeof(FloatCode<L>);
    auto* packed = static_cast<TileColumn<L>*>(tile);
    for (std::size_t column = 0; column < matrix.columns; ++column) {
      std::memcpy(&packed[column][row % kTileRows], &source[column * kBytes], kBytes);
    }
  }
}

template <Layout L>
void unpack_row(const void* tile, std::size_t row, std::span<float> values) {
  if constexpr (L.is_integer()) {
    for (std::size_t first = 0; first < values.size(); first += kQuadColumns) {
      const auto& slice = static_cast<const TileSlice<L>*>(tile)[first / kSliceWeights];
      const std::size_t column = first % kSliceWeights;
      const QuadBytes codes =
          slice.blocks[column / kBlockColumns].unpack(column % kBlockColumns / kQuadColumns);
      const float scale = slice.scale(column / L.group, row);
      const float minimum = slice.minimum(column / L.group, row);
      for (std::size_t i = 0; i < kQuadColumns; ++i) {
        const int level = L.level(codes[(row * kQuadColumns) + i]);
        values[first + i] = (scale * static_cast<float>(level)) + minimum;
      }
    }
  } else {
    const auto* column = static_cast<const TileColumn<L>*>(tile);
    for (float& value : values) value = widen((*column++)[row]);
  }
}

}  // namespace

PackedMatrix::PackedMatrix(const Matrix& matrix, ThreadPool& pool)
    : layout_(matrix.type->layout),
      rows_(matrix.rows),
      columns_(matrix.columns),
      tile_bytes_(tile_bytes(layout_, columns_)),
      memory_(tiles(), tile_bytes_) {
  decltype(&pack_row<layouts::f32>) pack = nullptr;
  with_layout(layout_, [&]<Layout L>(const char*) { pack = pack_row<L>; });

  constexpr std::size_t kTaskRows = 8 * kTileRows;
  pool.for_each(ceil_div(rows_, kTaskRows), [&](std::size_t task, int) {
    std::vector<Slice> slices(ceil_div(columns_, kSliceWeights));
    for (std::size_t row = task * kTaskRows; row < std::min(rows_, (task + 1) * kTaskRows); ++row) {
      pack(matrix, row, slices, memory_.as<std::byte>() + (row / kTileRows * tile_bytes_));
    }
  });
}

void PackedMatrix::read_row(std::size_t row, float* values) const {
  with_layout(layout_, [&]<Layout L>(const char*) {
    unpack_row<L>(tile(row / kTileRows), row % kTileRows, {values, columns_});
  });
}

const PackedMatrix& Weights::pack(const Matrix& matrix, ThreadPool& pool) {
  const Source source{matrix.bytes.data(), matrix.type, matrix.rows, matrix.columns};
  return matrices_.try_emplace(source, matrix, pool).first->second;
}

std::size_t Weights::bytes() const {
  std::size_t total = 0;
  for (const auto& [source, matrix] : matrices_) total += matrix.bytes();
  return total;
}

}  // namespace thinbit::cpu
