#include "cpu/packed_matrix.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "base/os/mapped_file.h"
#include "cpu/slice_packing.h"

namespace thinbit::cpu {
namespace {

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
      pack_slice<L>(slice, matrix.scale, place.row, place.slice<L>(index++));
    }
  } else {
    constexpr std::size_t kBytes = sizeof(FloatCode<L>);
    for (std::size_t column = 0; column < matrix.columns; ++column) {
      std::memcpy(place.slice<L>(0).column(column) + place.row, &source[column * kBytes], kBytes);
    }
  }
}

template <Layout L>
void read_slice(TileSlice<L> slice, std::size_t row, std::span<float> values) {
  if constexpr (L.is_integer()) {
    dequantize(L, unpack_slice(slice, row), values);
    if constexpr (L.scales == ScaleKind::kE4M3) {
      for (float& value : values) value *= slice.float_scales()[row];
    }
  } else {
    for (std::size_t column = 0; column < values.size(); ++column) {
      if constexpr (L.kind == CodeKind::kFloat) {
        values[column] = slice.column(column)[row];
      } else {
        values[column] = to_float(slice.column(column)[row]);
      }
    }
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
                      [](const Combine&) {}, [](const Attention&) {}, [](const GatedDeltaNet&) {},
                      [](const EncoderStep auto&) {});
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
  constexpr std::size_t kTaskRows = 2 * kMaxTileRows;
  pool.for_each_range(rows_, kTaskRows,
                      [&](std::size_t first, std::size_t end) { pack_rows(matrix, first, end); });
}

void PackedMatrix::pack_rows(const Matrix& matrix, std::size_t first, std::size_t end) const {
  decltype(&pack_row<layouts::f32>) pack_one = nullptr;
  with_layout(layout_, [&]<Layout L>(const char*) { pack_one = pack_row<L>; });
  std::vector<Slice> slices(ceil_div(columns_, kSliceWeights));
  for (std::size_t row = first; row < end; ++row) pack_one(matrix, row, slices, {*this, row});
}

void PackedMatrix::read_row(std::size_t row, float* values) const {
  const TileRow place(*this, row);
  with_layout(layout_, [&]<Layout L>(const char*) {
    for (std::size_t first = 0; first < columns_; first += kSliceWeights) {
      read_slice(place.slice<L>(first / kSliceWeights), place.row,
                 {values + first, std::min(kSliceWeights, columns_ - first)});
    }
  });
}

Weights::Weights(const Model& model, std::size_t tile_rows)
    : tile_rows_(tile_rows), memory_(1, room_for(model, tile_rows)) {
  memory_.prefer_huge_pages();
}

std::pair<const PackedMatrix*, bool> Weights::place(const Matrix& matrix) {
  const Source source{matrix.bytes.data(), matrix.type, matrix.rows, matrix.columns, matrix.scale};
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
    if (is_new[i]) packed[i]->pack_rows(matrices[i], 0, matrices[i].rows);
  });
  for (const Matrix& matrix : matrices) release_pages(matrix.file, matrix.bytes);
  return packed;
}

}  // namespace thinbit::cpu
