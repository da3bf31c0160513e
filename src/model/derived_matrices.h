#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "model/model.h"

namespace thinbit {

/// Owns matrices that no file holds as they are needed, and keeps the file's own alive.
class DerivedMatrices {
 public:
  explicit DerivedMatrices(std::shared_ptr<const void> file) : file_(std::move(file)) {}

  /// With it, a projection stores its normed input. In two bits if that may be `rounded` to 8.
  Matrix identity(std::size_t size, bool rounded);
  /// Both numbers are multiples of the type's block.
  Matrix columns(const Matrix& source, std::size_t first, std::size_t count);

 private:
  std::shared_ptr<const void> file_;
  std::vector<std::vector<std::byte>> bytes_;
};

}  // namespace thinbit
