#pragma once

namespace thinbit::cuda {

inline constexpr int kLayerNormThreads = 512;  ///< at most

/// The grid is the rows.
struct LayerNormParams {
  static constexpr const char* kModule = "layer_norm";

  const float* input;
  const float* added;  ///< null for none
  float* output;
  const float* weight;  ///< padded to a multiple of 4, as is the bias
  const float* bias;
  int input_pitch;
  int added_pitch;
  int output_pitch;
  int size;
  float epsilon;
};

}  // namespace thinbit::cuda
