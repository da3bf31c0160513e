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

/// Bytes that a position takes in the KV cache, over all layers.
std::size_t kv_bytes_per_token(const Model& model, KvTypes types = {});
/// Bytes that one sliding window takes in the prefix cache; 0 if the model has none.
std::size_t cached_window_bytes(const Model& model, KvTypes types);
/// The mean bytes of KV cache that each of `count` tokens from `position` on attends to.
double attended_kv_bytes(const Model& model, KvTypes types, std::size_t position,
                         std::size_t count);

/// How many windows the prefix cache keeps unless told otherwise: one for each sequence and one
/// more, since a conversation resumes from its last reply or its last prompt; or as many as fit in
/// 128 MiB.
std::size_t default_cached_windows(const Model& model, KvTypes types, std::size_t sequences);

/// Drops a model's steps once a back end has been made from it, since weights quantised while
/// loading would be held twice. It keeps its sizes, its caches and whether it has a draft layer.
void release_weights(Model& model);

/// `capacity` with that context, and with no more pages, rows or outputs than its sequences can
/// then use. Its window pool is sized to suit.
Capacity with_context(Capacity capacity, std::size_t context);
/// `capacity` with so many pages, and its window pool sized to suit.
Capacity with_pages(Capacity capacity, std::size_t pages);

/// The memory that a back end takes. It does not fall as a capacity grows.
using MemoryCost = std::function<MemoryUse(const Capacity&)>;

/// Positions beyond the least that are worth more than large batches.
inline constexpr std::size_t kComfortableRoom = 8192;
/// Smaller batches than this save little more memory, and make prompts slow.
inline constexpr std::size_t kLeastPlannedRows = 256;

/// The most of `wanted` that costs no more than `budget` bytes. First the context gives way, down
/// to kComfortableRoom above `least_context`; then the snapshots, down to one more than the
/// sequences; then the cached windows, down to one; then ternary weights stay in base 3; then the
/// batch gives way; then the last cached window; then the rest of that room. If that is not enough,
/// it fails, saying what would fit.
Capacity plan_memory(const Capacity& wanted, std::size_t least_context, std::size_t budget,
                     const MemoryCost& cost);

/// plan_memory for a server, whose sequences seldom all fill their contexts: the pages give way
/// first, down to those of one context.
Capacity plan_shared_memory(const Capacity& wanted, std::size_t least_context, std::size_t budget,
                            const MemoryCost& cost);

}  // namespace thinbit
