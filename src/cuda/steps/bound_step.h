#pragma once

#include <variant>
#include <vector>

#include "cuda/resident/params.h"

// A model's steps as plain data, with the addresses of their weights and buffers.
namespace thinbit::cuda {

struct BoundMatrix {
  PackedMatrix matrix;
  const float* bias = nullptr;
  FusedEpilogue epilogue = FusedEpilogue::kStore;
  int first_output = 0;
  int outputs = 0;
  bool rotated = false;
  Activation activation = Activation::kSilu;
};

struct BoundProjection {
  ProjectionInput input{};  ///< with the rotation, if any matrix takes it
  float* output = nullptr;
  int output_pitch = 0;
  std::vector<BoundMatrix> matrices;
  bool routes = false;  ///< whether it is a router, which begins an expert layer
};

struct BoundBuffer {
  float* values = nullptr;
  int pitch = 0;
};

struct BoundCombine {
  BoundBuffer input;
  BoundBuffer added;  ///< null for none
  BoundBuffer gate;   ///< null for none
  BoundBuffer output;
  int offset = 0;  ///< as Combine::offset
  CombineRule rule{};
};

struct BoundExperts {
  ProjectionInput input{};
  RoutingRule rule{};
  BoundBuffer router;
  BoundBuffer shared;  ///< null without a shared expert
  BoundBuffer output;
  std::vector<BoundMatrix> matrices;  ///< the first expert's: gate and up, and last down
  const float* scales = nullptr;
  bool adds_input = true;
};

using BoundStep =
    std::variant<BoundProjection, BoundCombine, AttentionStep, ResidentDeltaNet, BoundExperts>;

}  // namespace thinbit::cuda
