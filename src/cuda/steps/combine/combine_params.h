#pragma once

#include "cuda/steps/projection/input/tiled_input_params.h"
#include "model/formulas.h"

namespace thinbit::cuda {

inline constexpr int kCombineThreads = 1024;

/// A Combine step's arithmetic, which the resident kernel shares.
struct CombineRule {
  const float* norm_weight;  ///< null for no norm; padded to a multiple of 4
  int size;
  float epsilon;
  CombineFormula formula;
  Activation activation;
};

/// The grid is (blocks of a row, rows). A row with a norm has one block, so that its output may
/// overwrite its input.
struct CombineParams {
  static constexpr const char* kModule = "combine";

  const float* input;
  const float* added;  ///< null for none
  const float* gate;   ///< null for none
  float* output;
  int input_pitch;
  int added_pitch;
  int gate_pitch;
  int output_pitch;
  CombineRule rule;
  TileTarget tiled_output;  ///< it needs whole tiles, and no cap or gate
};

}  // namespace thinbit::cuda
