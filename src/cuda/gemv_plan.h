#pragma once

#include "cuda/kernels/gemv_params.h"
#include "cuda/runtime/device_traits.h"

namespace thinbit::cuda {

struct GemvPlan {
  int tokens = 0;  ///< for one launch: fewer than were asked for if their inputs would not fit
  int blocks = 0;
  GemvSchedule schedule;
};

/// How to multiply `matrix` by 1 to kGemvMaxTokens vectors. Fails if even one is too long.
GemvPlan plan_gemv(const PackedMatrix& matrix, int tokens, const DeviceTraits& device);

}  // namespace thinbit::cuda
