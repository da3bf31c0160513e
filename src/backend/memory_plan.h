#pragma once

#include <cstddef>
#include <functional>

#include "backend/backend.h"
#include "model/model.h"

namespace thinbit {

/// Bytes of matrices, as the file holds them. The embedding table, of which a token reads a single
/// row, counts only where it is also the head.
struct WeightBytes {
  std::size_t dense = 0;         ///< that every batch reads
  std::size_t experts = 0;       ///< of all routed experts
  std::size_t used_experts = 0;  ///< of those that one token takes

  [[nodiscard]] std::size_t per_token() const { return dense + used_experts; }
  [[nodiscard]] std::size_t total() const { return dense + experts; }
};

WeightBytes weight_bytes(const Model& model);

/// Bytes that each position adds to the KV cache, over all layers.
std::size_t kv_bytes_per_token(const Model& model, KvTypes types = {});

/// Drops a model's steps once a back end has been made from it, since weights quantised while
/// loading would be held twice. It keeps its sizes, its caches and whether it has a draft layer.
void release_weights(Model& model);

/// `capacity` with that context, and with no more pages, rows or outputs than its sequences can
/// then use.
Capacity with_context(Capacity capacity, std::size_t context);

/// The memory that a back end takes. It does not fall as a capacity grows.
using MemoryCost = std::function<MemoryUse(const Capacity&)>;

/// Positions beyond the least that are worth more than large batches.
inline constexpr std::size_t kComfortableRoom = 8192;
/// Smaller batches than this save little more memory, and make prompts slow.
inline constexpr std::size_t kLeastPlannedRows = 256;

/// The most of `wanted` that costs no more than `budget` bytes. First the context gives way, down
/// to kComfortableRoom above `least_context`; then the snapshots, down to one more than the
/// sequences; then ternary weights stay in base 3; then the batch gives way; then the rest of that
/// room. If that is not enough, it fails, saying what would fit.
Capacity plan_memory(const Capacity& wanted, std::size_t least_context, std::size_t budget,
                     const MemoryCost& cost);

/// plan_memory for a server, whose sequences seldom all fill their contexts: the pages give way
/// first, down to those of one context.
Capacity plan_shared_memory(const Capacity& wanted, std::size_t least_context, std::size_t budget,
                            const MemoryCost& cost);

}  // namespace thinbit
