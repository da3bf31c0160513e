#pragma once

#include <cstdint>

#include "cuda/device/sequence_tables.h"

namespace thinbit::cuda {

/// A batch as runs of neighbouring rows of one sequence, for the steps that take a sequence whole.
struct BatchRuns {
  const RowRun* runs;
  const std::int32_t* run_of_row;
};

}  // namespace thinbit::cuda
