#include "model/materialize.h"

#include "base/error.h"
#include "base/thread_pool.h"
#include "formats/diagnostics.h"
#include "formats/quantize/quantize.h"
#include "model/experts.h"

namespace thinbit {
namespace {

constexpr std::size_t kRowsPerTask = 32;

std::vector<std::byte> bytes_as(const TensorInfo& tensor, const RowReader& read_row,
                                const TensorType& type, ThreadPool& pool) {
  if (&type == tensor.type && !read_row) return {tensor.bytes.begin(), tensor.bytes.end()};
  const Matrix source{tensor.type, tensor.rows(), tensor.columns(), tensor.bytes};
  const std::size_t row_bytes = type.row_bytes(source.columns);
  std::vector<std::byte> bytes(source.rows * row_bytes);
  pool.for_each_range(source.rows, kRowsPerTask, [&](std::size_t first, std::size_t end) {
    std::vector<float> values(source.columns);
    std::vector<std::byte> gathered(source.type->row_bytes(source.columns));
    for (std::size_t row = first; row < end; ++row) {
      const std::span output = std::span(bytes).subspan(row * row_bytes, row_bytes);
      if (&type == source.type) {
        read_row(row, output);
        continue;
      }
      if (read_row) read_row(row, gathered);
      dequantize(*source.type, read_row ? std::span<const std::byte>(gathered) : source.row(row),
                 values);
      quantize(type, values, output);
    }
  });
  return bytes;
}

struct Storage {
  std::shared_ptr<const void> files;
  std::vector<std::vector<std::byte>> tensors;
};

}  // namespace

const TensorType* type_after_quantizing(const Checkpoint& source, const TensorInfo& tensor,
                                        const TensorType& type) {
  if (tensor.shape.size() != 2 || is_router(tensor.name) || tensor.name.ends_with(".bias") ||
      tensor.type->layout.is_integer()) {
    return tensor.type;
  }
  if (tensor.columns() % type.block_weights != 0) {
    fail("tensor '{}' cannot be quantised to {}: its rows of {} weights are not a multiple of {}",
         source.source_name(tensor.name), type.name, tensor.columns(), type.block_weights);
  }
  return &type;
}

Checkpoint materialize(const Checkpoint& source, const TensorType* quant, int threads) {
  const auto storage = std::make_shared<Storage>();
  if (quant == nullptr) storage->files = source.storage;
  Checkpoint result = source;
  result.tensors = {};
  result.storage = storage;
  ThreadPool pool(threads);
  for (const TensorInfo& tensor : source.tensors) {
    const RowReader read_row = source.row_reader(tensor);
    if (quant == nullptr && !read_row) {
      result.tensors.add(tensor);
      continue;
    }
    const TensorType* type =
        quant != nullptr ? type_after_quantizing(source, tensor, *quant) : tensor.type;
    within(fmt::format("tensor '{}'", source.source_name(tensor.name)),
           [&] { storage->tensors.push_back(bytes_as(tensor, read_row, *type, pool)); });
    result.tensors.add({tensor.name, type, tensor.shape, storage->tensors.back()});
  }
  return result;
}

}  // namespace thinbit
