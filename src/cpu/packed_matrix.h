#pragma once

#include <cstddef>
#include <map>
#include <tuple>

#include "base/lazy_memory.h"
#include "base/thread_pool.h"
#include "cpu/tile.h"
#include "model/model.h"

namespace thinbit::cpu {

/// A matrix as a list of tiles.
class PackedMatrix {
 public:
  PackedMatrix(const Matrix& matrix, ThreadPool& pool);

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] std::size_t rows() const { return rows_; }
  [[nodiscard]] std::size_t columns() const { return columns_; }
  [[nodiscard]] std::size_t tiles() const { return ceil_div(rows_, kTileRows); }
  [[nodiscard]] std::size_t bytes() const { return memory_.bytes(); }
  [[nodiscard]] const void* tile(std::size_t index) const {
    return memory_.as<std::byte>() + (index * tile_bytes_);
  }

  /// Writes the columns() weights of one row.
  void read_row(std::size_t row, float* values) const;

 private:
  Layout layout_;
  std::size_t rows_;
  std::size_t columns_;
  std::size_t tile_bytes_;
  LazyMemory memory_;
};

/// Owns a model's packed matrices, one for each distinct source.
class Weights {
 public:
  const PackedMatrix& pack(const Matrix& matrix, ThreadPool& pool);
  [[nodiscard]] std::size_t bytes() const;

 private:
  /// Address, type, rows and columns.
  using Source = std::tuple<const void*, const TensorType*, std::size_t, std::size_t>;
  std::map<Source, PackedMatrix> matrices_;
};

}  // namespace thinbit::cpu
