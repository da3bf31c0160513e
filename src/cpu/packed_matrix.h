#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <tuple>
#include <vector>

#include "base/os/lazy_memory.h"
#include "base/thread_pool.h"
#include "cpu/tile.h"
#include "model/model.h"

namespace thinbit::cpu {

/// A matrix as a list of tiles, in memory that it does not own.
class PackedMatrix {
 public:
  PackedMatrix(const Matrix& matrix, std::size_t tile_rows, std::byte* memory);

  /// Fills the memory, which must be zero, from the same matrix.
  void pack(const Matrix& matrix, ThreadPool& pool) const;
  /// Fills only the rows from `first` to below `end`, on the caller's thread.
  void pack_rows(const Matrix& matrix, std::size_t first, std::size_t end) const;

  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] std::size_t rows() const { return rows_; }
  [[nodiscard]] std::size_t columns() const { return columns_; }
  [[nodiscard]] std::size_t tile_rows() const { return tile_rows_; }
  [[nodiscard]] std::size_t tiles() const { return ceil_div(rows_, tile_rows_); }
  [[nodiscard]] std::size_t rows_in(std::size_t tile) const {
    return std::min(tile_rows_, rows_ - (tile * tile_rows_));
  }
  [[nodiscard]] std::size_t bytes() const { return tiles() * tile_bytes_; }
  [[nodiscard]] std::byte* tile(std::size_t index) const { return memory_ + (index * tile_bytes_); }

  /// Writes the weights of one row.
  void read_row(std::size_t row, float* values) const;

 private:
  Layout layout_;
  std::size_t rows_;
  std::size_t columns_;
  std::size_t tile_rows_;
  std::size_t tile_bytes_;
  std::byte* memory_;
};

/// Owns a model's packed matrices, one for each distinct source, end to end in huge pages.
class Weights {
 public:
  Weights(const Model& model, std::size_t tile_rows);

  /// `matrix` is one of the model's. If it lies in a mapped file, the process gives up those pages.
  const PackedMatrix& pack(const Matrix& matrix, ThreadPool& pool);
  /// Packs many small matrices, such as a layer's experts, each on one thread.
  std::vector<const PackedMatrix*> pack(std::span<const Matrix> matrices, ThreadPool& pool);
  [[nodiscard]] std::size_t bytes() const { return used_; }

 private:
  /// Address, type, rows, columns and scale.
  using Source = std::tuple<const void*, const TensorType*, std::size_t, std::size_t, float>;

  /// Where a matrix is held, and whether it is yet to be packed.
  std::pair<const PackedMatrix*, bool> place(const Matrix& matrix);

  std::size_t tile_rows_;
  LazyMemory memory_;
  std::size_t used_ = 0;
  std::map<Source, PackedMatrix> matrices_;
};

}  // namespace thinbit::cpu
