#pragma once

#include "cuda/device/sequence_tables.h"

namespace thinbit::cuda {

inline constexpr int kPoolThreads = 128;

/// The grid is (groups, blocks for each), with a column to a thread. Each kind has a kernel.
struct PoolParams {
  static constexpr const char* kModule = "pool";

  const float* input;
  float* output;       ///< the first group's row
  const RowRun* runs;  ///< the groups, if `group` is 0
  int input_pitch;
  int output_pitch;
  int size;
  int group;
};

}  // namespace thinbit::cuda
