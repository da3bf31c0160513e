// The steps that the resident kernel can do, which is known without a card.
#include <fmt/core.h>

#include "cuda/cuda_backend.h"
#include "cuda/resident/params.h"
#include "cuda/steps/projection/projection_parts.h"

namespace thinbit::cuda {
namespace {

std::string why_no_matmul(const Projection& projection) {
  for (const ProjectionPart& part : split_by_layout(projection, /*base3=*/false)) {
    const PackedMatrix matrix = part.stack.shape();
    const bool integer = matrix.layout.is_integer();
    const bool skinny = is_skinny(matrix) || projection.precise;
    if (!integer && (!skinny || part.rotated || part.epilogue != FusedEpilogue::kStore)) {
      return fmt::format("step '{}' has {} weights, which are not quantised", projection.label,
                         part.stack.matrices.front().type->name);
    }
    if (part.first_output % kPacketFloats != 0 ||
        matrix.columns % (integer ? kBlockColumns : 4) != 0) {
      return fmt::format("step '{}' has matrices of uneven sizes", projection.label);
    }
  }
  return {};
}

std::string why_no_experts(const Experts& experts) {
  for (const Matrix& matrix : {experts.gate.front(), experts.up.front(), experts.down.front()}) {
    if (matrix.type->layout.is_integer()) continue;
    return fmt::format("the experts have {} weights, which are not quantised", matrix.type->name);
  }
  if (experts.intermediate_size() % kTileColumns == 0) return {};
  return fmt::format("the experts' intermediate size of {} is not a multiple of {}",
                     experts.intermediate_size(), kTileColumns);
}

}  // namespace

std::string why_not_resident(std::span<const Step> steps) {
  for (const Step& step : steps) {
    const Overloaded why{
        [&](const Embedding&) {
          return std::string(&step == steps.data() ? "" : "an embedding follows another step");
        },
        [](const Projection& projection) { return why_no_matmul(projection); },
        [](const Experts& experts) { return why_no_experts(experts); },
        [](const Combine& combine) {
          return fmt::format("step '{}' is a norm, scale or cap outside a projection",
                             combine.label);
        },
        [](const Attention&) { return std::string(); },
        [](const GatedDeltaNet&) { return std::string(); }};
    if (std::string reason = std::visit(why, step); !reason.empty()) return reason;
  }
  return {};
}

}  // namespace thinbit::cuda
