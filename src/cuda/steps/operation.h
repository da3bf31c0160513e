#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "backend/backend.h"
#include "base/error.h"
#include "cuda/steps/bound_step.h"

namespace thinbit::cuda {

struct Workspace;

/// The rows of the batch that an operation works on.
struct Pass {
  std::span<const Row> rows;
  int first_row = 0;  ///< index in the batch
  bool one_row_per_sequence = false;
  /// As Batch::verifies_drafts, and some sequence has a draft.
  bool verifies_drafts = false;
  bool has_images = false;                           ///< whether any row lies in an image
  int vocabulary = std::numeric_limits<int>::max();  ///< see DraftBatch
  TileTarget tiled_input{};   ///< any tiles that an earlier operation has made for this one
  TileTarget tiled_output{};  ///< any that this one is to make

  [[nodiscard]] int size() const { return static_cast<int>(rows.size()); }
};

/// A matmul's wish that the writer of its input tile it too. The target has no memory yet.
struct TilingRequest {
  const float* values;
  int columns;
  TileTarget target;

  [[nodiscard]] bool is_for(const void* output, int outputs) const {
    return output == values && outputs == columns;
  }
  /// Whether the writer need not pad the last tile with zeros.
  [[nodiscard]] bool has_whole_tiles() const { return columns % kTileColumns == 0; }
};

/// A step of the model, bound to its weights and buffers.
class Operation {
 public:
  Operation() = default;
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  virtual ~Operation() = default;

  /// Launches its kernels, and in a batch that a graph may record does nothing else. With one row
  /// for each sequence, the launches depend on nothing but the number of rows.
  virtual void enqueue(const Pass& pass) const = 0;

  /// See enqueue_fused().
  [[nodiscard]] virtual std::optional<TilingRequest> tiling_request(const Pass& /*pass*/) const {
    return std::nullopt;
  }
  [[nodiscard]] virtual bool can_tile(const Pass& /*pass*/,
                                      const TilingRequest& /*request*/) const {
    return false;
  }
  /// Whether it is a router, whose logits only the experts read.
  [[nodiscard]] virtual bool routes() const { return false; }

  /// Called before each batch is launched or replayed, if any step's weights are in host memory.
  virtual void announce(int /*rows*/) const {}

  /// What the resident kernel needs to do its work instead, for the first rows of a batch.
  [[nodiscard]] virtual std::optional<BoundStep> bound_step() const { return std::nullopt; }

  /// Queues a copy between any recurrent states: those of the sequences, and then the snapshots.
  virtual void copy_state(std::size_t /*from*/, std::size_t /*to*/) {}

  /// Copy any recurrent state to or from its part of `saved`, which is a whole sequence's.
  virtual void save_state(std::size_t /*sequence*/, std::span<std::byte> /*saved*/) {}
  virtual void restore_state(std::size_t /*sequence*/, std::span<const std::byte> /*saved*/) {}
};

std::unique_ptr<Operation> make_operation(Workspace& workspace, const Embedding& embedding);
std::unique_ptr<Operation> make_operation(Workspace& workspace, const Projection& projection);
std::unique_ptr<Operation> make_operation(Workspace& workspace, const Combine& combine);
std::unique_ptr<Operation> make_operation(Workspace& workspace, const Attention& attention);
std::unique_ptr<Operation> make_operation(Workspace& workspace, const GatedDeltaNet& net);
std::unique_ptr<Operation> make_operation(Workspace& workspace, const Experts& experts);
std::unique_ptr<Operation> make_operation(Workspace& workspace, const LayerNorm& norm);
std::unique_ptr<Operation> make_operation(Workspace& workspace, const Elementwise& elementwise);
std::unique_ptr<Operation> make_operation(Workspace& workspace, const FullAttention& attention);
std::unique_ptr<Operation> make_operation(Workspace& workspace, const Pool& pool);

using Operations = std::vector<std::unique_ptr<Operation>>;

inline Operations make_operations(Workspace& workspace, const std::vector<Step>& steps) {
  Operations operations;
  for (const Step& step : steps) {
    operations.push_back(
        std::visit([&](const auto& each) { return make_operation(workspace, each); }, step));
  }
  return operations;
}

// What operations will take from the card, which is known without one.

/// Memory that an operation uses as it likes while it runs, in batches of up to `rows`.
std::size_t scratch_bytes(const Projection& projection, std::size_t rows);
std::size_t scratch_bytes(const Attention& attention, std::size_t rows);
std::size_t scratch_bytes(const Experts& experts, std::size_t rows);
std::size_t scratch_bytes(const FullAttention& attention, std::size_t rows);
std::size_t kv_page_bytes(const KvCache& cache, KvTypes types);
std::size_t state_bytes(const GatedDeltaNet& net, const Capacity& capacity);
std::size_t draft_log_bytes(const GatedDeltaNet& net, const Capacity& capacity);

}  // namespace thinbit::cuda
