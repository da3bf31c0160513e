#pragma once

namespace thinbit::cuda {

inline constexpr int kElementwiseThreads = 256;  ///< at most

/// The grid is (rows, blocks for each), with four values to a thread. Each function has a kernel.
struct ElementwiseParams {
  static constexpr const char* kModule = "elementwise";

  const float* input;
  float* output;
  const float* shift;  ///< padded to a multiple of 4, as is the scale
  const float* scale;
  int input_pitch;
  int output_pitch;
  int size;
  float least;
  float most;
};

}  // namespace thinbit::cuda
