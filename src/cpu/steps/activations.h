#pragma once

#include <span>

#include "cpu/kernels.h"
#include "model/model.h"

namespace thinbit::cpu {

/// 1 / sqrt(mean(x^2) + epsilon), over norm.weight.size() values.
float inverse_rms(const RmsNorm& norm, const float* input);
/// Normalises norm.weight.size() values; `output` may be `input`.
void apply_norm(const RmsNorm& norm, const float* input, float* output);

/// H(signs * input); `output` may be `input`.
void rotate(const Rotation& rotation, const float* input, float* output);
/// values = signs * H(values)
void rotate_back(const Rotation& rotation, float* values);

/// The formula `gated`, for each of `gates`, which it overwrites.
void apply_glu(const Kernels& kernels, Activation activation, std::span<float> gates,
               const float* up, float* output);

}  // namespace thinbit::cpu
