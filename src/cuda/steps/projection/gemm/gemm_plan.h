#pragma once

#include <cstddef>

#include "cuda/runtime/device_traits.h"
#include "cuda/steps/projection/gemm/gemm_params.h"

namespace thinbit::cuda {

/// The arrival counters that a split-K plan may use.
inline constexpr std::size_t kGemmMaxSplitTasks = 4096;

struct GemmPlan {
  InputKind input_kind{};
  int tile_tokens = 0;
  int token_tiles = 0;
  int strip_groups = 0;
  int splits = 0;
  int shared_bytes = 0;
  GemmSchedule schedule;

  [[nodiscard]] InputForm input_form(const Layout& layout) const {
    const bool halves = input_kind == InputKind::kHalf;
    return {input_kind, tile_tokens,
            halves ? UnitSums::kExact : gemm_unit_sums(layout, tile_tokens)};
  }
};

/// The floats of partial sums that a plan may use, for `tokens` rounded up to whole tiles.
std::size_t gemm_partial_floats(const PackedMatrix& matrix, int tokens);

/// The quickest way that a rough model of the card can find to multiply `matrix` by so many tokens.
/// A block gets a multiple of `strip_step` strips.
GemmPlan plan_gemm(const PackedMatrix& matrix, int tokens, const DeviceTraits& device,
                   int strip_step = 1);

/// For experts of the shape of `matrix`, whose tiles fill the card without split-K.
GemmPlan plan_grouped_gemm(const PackedMatrix& matrix, const ExpertBatch& batch,
                           const DeviceTraits& device);

}  // namespace thinbit::cuda
