#include "cpu/packed_matrix.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "base/os/mapped_file.h"

namespace thinbit::cpu {
namespace {

/// Packs one plane of a row's codes in one block.
template <Plane P, Layout L>
void pack_plane(const Slice& slice, std::size_t block, std::size_t row, TileSlice<L> packed) {
  std::array<std::uint32_t, P.width> words{};
  for (std::size_t quad = 0; quad < kBlockQuads; ++quad) {
    std::uint32_t four = 0;
    std::memcpy(&four, &slice.codes[(block * kBlockColumns) + (quad * kQuadColumns)], sizeof four);
    words[P.word(quad) - P.first_bit] |= ((four >> P.first_bit) & P.mask()) << P.shift(quad);
  }
  for (std::size_t i = 0; i < P.width; ++i) packed.words(block, P.first_bit + i)[row] = words[i];
}

template <Layout L>
void pack_slice(const Slice& slice, std::size_t row, TileSlice<L> packed) {
  using Packed = TileSlice<L>;
#pragma GCC unroll 1
  for (std::size_t block = 0; block < kSliceBlocks; ++block) {
    pack_plane<Packed::kLow>(slice, block, row, packed);
    if constexpr (Packed::kHigh.width > 0) pack_plane<Packed::kHigh>(slice, block, row, packed);
  }
  for (std::size_t group = 0; group < Packed::kScales; ++group) {
    packed.scales(group)[row] = slice.scales[group];
    if constexpr (L.has_minimum) packed.minima(group)[row] = slice.minima[group];
  }
  if constexpr (L.two_level) {
    for (std::size_t group = 0; group < Packed::kGroups; ++group) {
      packed.sub_scales(group)[row] = slice.sub_scales[group];
      if constexpr (L.has_minimum) packed.sub_minima(group)[row] = slice.sub_minima[group];
    }
  }
}

/// Where one row of a matrix is held.
struct TileRow {
  std::byte* tile;
  std::size_t tile_rows;
  std::size_t row;

  TileRow(const PackedMatrix& matrix, std::size_t index)
      : tile(matrix.tile(index / matrix.tile_rows())),
        tile_rows(matrix.tile_rows()),
        row(index % tile_rows) {}

  template <Layout L>
  [[nodiscard]] TileSlice<L> slice(std::size_t index) const {
    return TileSlice<L>::of(tile, tile_rows, index);
  }
};

template <Layout L>
void pack_row(const Matrix& matrix, std::size_t row, std::span<Slice> slices, TileRow place) {
  const std::span<const std::byte> source = matrix.row(row);
  if constexpr (L.is_integer()) {
    matrix.type->read_slices(source, slices.data());
    for (std::size_t index = 0; const Slice& slice : slices) {
      pack_slice<L>(slice, place.row, place.slice<L>(index++));
    }
  } else {
    constexpr std::size_t kBytes = sizeof(FloatCode<L>);
    for (std::size_t column = 0; column < matrix.columns; ++column) {
      std::memcpy(place.slice<L>(0).column(column) + place.row, &source[column * kBytes], kBytes);
    }
  }
}

template <Layout L>
float weight_at(TileSlice<L> slice, std::size_t row, std::size_t column) {
  if constexpr (L.kind == CodeKind::kFloat) {
    return slice.column(column)[row];
  } else if constexpr (!L.is_integer()) {
    return to_float(slice.column(column)[row]);
  } else {
    const std::size_t quad = column % kBlockColumns / kQuadColumns;
    std::uint32_t codes = 0;
    for (const Plane plane : {TileSlice<L>::kLow, TileSlice<L>::kHigh}) {
      if (plane.width == 0) continue;
      const std::uint32_t word = slice.words(column / kBlockColumns, plane.word(quad))[row];
      codes |= ((word >> plane.shift(quad)) & plane.mask()) << plane.first_bit;
    }
    const int level = L.level(static_cast<std::uint8_t>(codes >> (column % kQuadColumns * 8)));

    const std::size_t group = column / L.group;
    float scale = to_float(slice.scales(group)[row]);
    float minimum = L.has_minimum ? to_float(slice.minima(group)[row]) : 0;
    if constexpr (L.two_level) scale *= slice.sub_scales(group)[row];
    if constexpr (L.two_level && L.has_minimum) minimum *= slice.sub_minima(group)[row];
    return (scale * static_cast<float>(level)) + minimum;
  }
}

/// A matrix that two steps share counts twice, but room that is not used takes no memory.
std::size_t room_for(const Model& model, std::size_t tile_rows) {
  std::size_t bytes = 0;
  const auto add = [&](const Matrix& matrix) {
    bytes += PackedMatrix(matrix, tile_rows, nullptr).bytes();
  };
  model.for_each_step([&](const Embedding& step) { add(step.table); },
                      [&](const Projection& step) { std::ranges::for_each(step.matrices, add); },
                      [&](const Experts& step) {
                        for (const auto* list : {&step.gate, &step.up, &step.down})
                          std::ranges::for_each(*list, add);
                      },
                      [](const Combine&) {}, [](const Attention&) {}, [](const GatedDeltaNet&) {});
  return bytes;
}

}  // namespace

PackedMatrix::PackedMatrix(const Matrix& matrix, std::size_t tile_rows, std::byte* memory)
    : layout_(matrix.type->layout),
      rows_(matrix.rows),
      columns_(matrix.columns),
      tile_rows_(tile_rows),
      tile_bytes_(ceil_div(columns_, kSliceWeights) * tile_rows * slice_row_bytes(layout_)),
      memory_(memory) {}

void PackedMatrix::pack(const Matrix& matrix, ThreadPool& pool) const {
  decltype(&pack_row<layouts::f32>) pack_one = nullptr;
  with_layout(layout_, [&]<Layout L>(const char*) { pack_one = pack_row<L>; });

  constexpr std::size_t kTaskRows = 2 * kMaxTileRows;
  pool.for_each(ceil_div(rows_, kTaskRows), [&](std::size_t task, int) {
    std::vector<Slice> slices(ceil_div(columns_, kSliceWeights));
    for (std::size_t row = task * kTaskRows; row < std::min(rows_, (task + 1) * kTaskRows); ++row) {
      pack_one(matrix, row, slices, {*this, row});
    }
  });
}

void PackedMatrix::read_row(std::size_t row, float* values) const {
  const TileRow place(*this, row);
  with_layout(layout_, [&]<Layout L>(const char*) {
    for (std::size_t column = 0; column < columns_; ++column) {
      values[column] =
          weight_at(place.slice<L>(column / kSliceWeights), place.row, column % kSliceWeights);
    }
  });
}

Weights::Weights(const Model& model, std::size_t tile_rows)
    : tile_rows_(tile_rows), memory_(1, room_for(model, tile_rows)) {
  memory_.prefer_huge_pages();
}

std::pair<const PackedMatrix*, bool> Weights::place(const Matrix& matrix) {
  const Source source{matrix.bytes.data(), matrix.type, matrix.rows, matrix.columns};
  const auto [entry, is_new] =
      matrices_.try_emplace(source, matrix, tile_rows_, memory_.as<std::byte>() + used_);
  if (is_new) used_ += entry->second.bytes();
  return {&entry->second, is_new};
}

const PackedMatrix& Weights::pack(const Matrix& matrix, ThreadPool& pool) {
  const auto [packed, is_new] = place(matrix);
  if (is_new) {
    packed->pack(matrix, pool);
    release_pages(matrix.file, matrix.bytes);
  }
  return *packed;
}

std::vector<const PackedMatrix*> Weights::pack(std::span<const Matrix> matrices, ThreadPool& pool) {
  std::vector<const PackedMatrix*> packed;
  std::vector<bool> is_new;
  for (const Matrix& matrix : matrices) {
    const auto placed = place(matrix);
    packed.push_back(placed.first);
    is_new.push_back(placed.second);
  }
  pool.for_each(matrices.size(), [&](std::size_t i, int) {
    ThreadPool alone(1);
    if (is_new[i]) packed[i]->pack(matrices[i], alone);
  });
  for (const Matrix& matrix : matrices) release_pages(matrix.file, matrix.bytes);
  return packed;
}

}  // namespace thinbit::cpu
