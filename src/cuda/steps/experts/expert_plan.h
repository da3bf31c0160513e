#pragma once

#include <optional>
#include <vector>

#include "cuda/runtime/device_traits.h"
#include "cuda/steps/experts/expert_gemv_params.h"
#include "cuda/steps/experts/route_params.h"
#include "cuda/steps/projection/projection_parts.h"

namespace thinbit::cuda {

/// One expert's matmuls in order: gate and up, together if they have one layout, and then down.
std::vector<ProjectionPart> expert_parts(const Experts& experts, std::size_t expert, bool base3);

/// One expert's gate, up and down biases, as its parts number them; empty if there are none.
std::vector<float> expert_bias(const Experts& experts, std::size_t expert);

/// A batch of an expert layer, before anyone knows its routing.
struct ExpertLoad {
  RoutingRule rule;
  int tokens;

  [[nodiscard]] int pairs() const { return tokens * rule.used; }
  /// The most tiles of that width that any routing needs.
  [[nodiscard]] int max_tiles(int tile_tokens) const;
  /// How many experts are chosen on average, if all are equally likely.
  [[nodiscard]] double expected_experts() const;
  /// Whether experts get so few tokens that the grouped GEMV is the quicker kernel.
  [[nodiscard]] bool suits_gemv() const;
  /// The width of a grouped GEMM's tiles. More tokens never make it less.
  [[nodiscard]] int gemm_tile_tokens(bool wgmma) const;
};

/// As much of the experts' first `matrix` as memory delivers until its matmul starts.
ExpertPrefetch plan_prefetch(const PackedMatrix& matrix, const ExpertLoad& load,
                             const DeviceTraits& device);

/// Nothing for a float layout, or if a tile's input does not fit. `gathers` is as in ExpertBatch.
std::optional<ExpertGemvSchedule> plan_expert_gemv(const PackedMatrix& matrix,
                                                   const ExpertLoad& load, bool gathers,
                                                   const DeviceTraits& device);

}  // namespace thinbit::cuda
