#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "backend/offload_request.h"
#include "service/gpu_budget.h"

namespace thinbit {

/// All that decides where a model's weights go.
struct OffloadProblem {
  Capacity wanted;
  /// What `wanted.rows` may become if weights have to cross the link.
  std::size_t least_rows = 0;
  std::size_t most_rows = 0;
  CacheRequest cache;
  GpuBudget budget;
  std::optional<std::size_t> host_bytes;  ///< RAM that weights may take, if that is known
  std::span<const MovableStep> steps;
  OffloadRequest request;
};

/// plan_gpu_memory, after leaving in host memory what was asked for and what has to be. The card
/// gets what every token reads, then a usable context, then batches that hide the link, and then a
/// cache of experts. Fails, saying what would fit, if the card or the host is too small.
Capacity plan_with_offload(const OffloadProblem& problem, const MemoryCost& cost);

/// Whether any weights of a layer are in host memory.
bool offloads_layers(std::span<const MovableStep> steps, const Offload& offload);

/// Whether a model can spare the memory for a vision encoder, which changes its plan from `alone`
/// to `beside`. It may give up context, down to `useful_context`, but nothing that slows every
/// token.
bool spares_room(std::span<const MovableStep> steps, const Capacity& alone, const Capacity& beside,
                 std::size_t useful_context);

/// Which weights are in host memory, for people; empty if none are.
std::string describe_offload(std::span<const MovableStep> steps, const Offload& offload,
                             const MemoryUse& memory);

}  // namespace thinbit
