#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "cuda/steps/operation.h"

// In a small batch, tiling a matmul's input is a sixth of a step if it has kernels of its own. So
// an operation tiles its output for the next one, or the one after a router, wherever it can.
namespace thinbit::cuda {

/// The memory for those tiles, in two halves that operations take by turns.
std::size_t fused_tile_bytes(const Model& model);

/// Launches operations in turn, each with what it is to tile for the next.
void enqueue_fused(const Workspace& workspace,
                   std::span<const std::unique_ptr<Operation>> operations, Pass pass);

}  // namespace thinbit::cuda
