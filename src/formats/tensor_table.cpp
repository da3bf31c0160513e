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
