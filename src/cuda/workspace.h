#pragma once

#include <cstddef>
#include <vector>

#include "cuda/kernels/sequence_tables.h"
#include "cuda/runtime/gpu.h"
#include "cuda/weight_store.h"
#include "model/backend.h"

namespace thinbit::cuda {

/// One of a model's buffers: a vector for each row of a batch.
struct Activations {
  Buffer<float> memory;
  int pitch = 0;

  [[nodiscard]] float* row(std::size_t index) const { return memory.get() + index * pitch; }
};

/// The device memory that a model's operations share. Addresses never change, as graphs require.
struct Workspace {
  Workspace(Gpu& card, const Model& model, const Capacity& limits, std::size_t batch_rows);

  Gpu& gpu;
  Capacity capacity;
  std::size_t max_rows;
  WeightStore weights;
  std::vector<Activations> buffers;

  Buffer<Row> rows;
  Buffer<TokenId> tokens;
  Buffer<std::int32_t> pages;
  Buffer<Sampling> sampling;
  Buffer<std::int32_t> fault;
  SequenceTables sequences;  ///< the five above, as kernels take them

  /// Memory that one operation at a time uses as it likes, sized for the one that reserved most.
  std::size_t scratch_floats = 0;
  Buffer<float> scratch;
  std::size_t kv_bytes = 0;
};

/// The rows of the batch that an operation works on.
struct Pass {
  int first_row = 0;
  int rows = 0;
  bool one_row_per_sequence = false;
  std::size_t attended_positions = 0;  ///< for profiles
};

/// A step of the model, bound to its weights and buffers.
class Operation {
 public:
  Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  /// Launches its kernels, and does nothing else: a graph may be recording.
  virtual void enqueue(const Pass& pass) const = 0;
};

std::unique_ptr<Operation> make_operation(Workspace& workspace, const Embedding& embedding);
std::unique_ptr<Operation> make_operation(Workspace& workspace, const Projection& projection);
std::unique_ptr<Operation> make_operation(Workspace& workspace, const Attention& attention);

}  // namespace thinbit::cuda
