#include "model/quantize_checkpoint.h"

#include <algorithm>

#include "base/error.h"
#include "base/portable.h"
#include "base/thread_pool.h"
#include "formats/diagnostics.h"
#include "formats/quantize/quantize.h"
#include "model/experts.h"

namespace thinbit {
namespace {

constexpr std::size_t kRowsPerTask = 32;

std::vector<std::byte> requantized(const TensorInfo& tensor, const TensorType& type,
                                   ThreadPool& pool) {
  if (&type == tensor.type) return {tensor.bytes.begin(), tensor.bytes.end()};
  const Matrix source{tensor.type, tensor.rows(), tensor.columns(), tensor.bytes};
  const std::size_t row_bytes = type.row_bytes(source.columns);
  std::vector<std::byte> bytes(source.rows * row_bytes);
  pool.for_each(ceil_div(source.rows, kRowsPerTask), [&](std::size_t task, int /*thread*/) {
    std::vector<float> values(source.columns);
    const std::size_t end = std::min(source.rows, (task + 1) * kRowsPerTask);
    for (std::size_t row = task * kRowsPerTask; row < end; ++row) {
      dequantize(*source.type, source.row(row), values);
      quantize(type, values, std::span(bytes).subspan(row * row_bytes, row_bytes));
    }
  });
  return bytes;
}

}  // namespace

const TensorType* type_after_quantizing(const Checkpoint& source, const TensorInfo& tensor,
                                        const TensorType& type) {
  if (tensor.shape.size() != 2 || is_router(tensor.name)) return tensor.type;
  if (tensor.columns() % type.block_weights != 0) {
    fail("tensor '{}' cannot be quantised to {}: its rows of {} weights are not a multiple of {}",
         source.source_name(tensor.name), type.name, tensor.columns(), type.block_weights);
  }
  return &type;
}

Checkpoint quantize_checkpoint(const Checkpoint& source, const TensorType& type, int threads) {
  const auto storage = std::make_shared<std::vector<std::vector<std::byte>>>();
  Checkpoint result = source;
  result.tensors = {};
  result.storage = storage;
  ThreadPool pool(threads);
  for (const TensorInfo& tensor : source.tensors) {
    const TensorType* new_type = type_after_quantizing(source, tensor, type);
    within(fmt::format("tensor '{}'", source.source_name(tensor.name)),
           [&] { storage->push_back(requantized(tensor, *new_type, pool)); });
    result.tensors.add({tensor.name, new_type, tensor.shape, storage->back()});
  }
  return result;
}

}  // namespace thinbit
