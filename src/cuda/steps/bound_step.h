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

struct BoundExperts {
  ProjectionInput input{};
  RoutingRule rule{};
  BoundBuffer router;
  BoundBuffer shared;  ///< null without a shared expert
  BoundBuffer output;
  std::vector<BoundMatrix> matrices;  ///< the first expert's: gate and up, and last down
};

using BoundStep = std::variant<BoundProjection, AttentionStep, ResidentDeltaNet, BoundExperts>;

}  // namespace thinbit::cuda
