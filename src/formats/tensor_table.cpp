#include "formats/tensor_table.h"

#include <numeric>
#include <utility>

#include "base/error.h"

namespace thinbit {

std::size_t TensorInfo::rows() const {
  if (shape.empty()) return 1;
  return std::accumulate(shape.begin(), shape.end() - 1, std::size_t{1}, std::multiplies{});
}

std::vector<float> TensorInfo::to_floats() const {
  std::vector<float> values(rows() * columns());
  dequantize(*type, bytes, values);
  return values;
}

std::size_t tensor_bytes(const TensorType& type, std::span<const std::size_t> shape) {
  constexpr std::size_t kMaxWeights = std::size_t{1} << 40;
  std::size_t weights = 1;
  for (const std::size_t extent : shape) {
    if (extent == 0) fail("a dimension is zero");
    if (extent > kMaxWeights / weights) {
      fail("a dimension of {} takes it past the limit of {} weights", extent, kMaxWeights);
    }
    weights *= extent;
  }
  const std::size_t columns = shape.empty() ? 1 : shape.back();
  if (columns % type.block_weights != 0) {
    fail("rows of {} weights are not a whole number of {} blocks of {}", columns, type.name,
         type.block_weights);
  }
  return type.row_bytes(weights);
}

void TensorTable::add(TensorInfo tensor) {
  if (!index_.emplace(tensor.name, tensors_.size()).second) {
    fail("there are two tensors called '{}'", tensor.name);
  }
  tensors_.push_back(std::move(tensor));
}

const TensorInfo* TensorTable::find(std::string_view name) const {
  const auto found = index_.find(name);
  return found == index_.end() ? nullptr : &tensors_[found->second];
}

const TensorInfo& TensorTable::get(std::string_view name) const {
  const TensorInfo* tensor = find(name);
  if (tensor == nullptr) fail("the required tensor '{}' is missing", name);
  return *tensor;
}

}  // namespace thinbit
