// A Combine step: an optional RMS norm, and then elementwise arithmetic.
#include "cuda/device/float_math.cuh"
#include "cuda/steps/combine/combine_params.h"

namespace thinbit::cuda {

extern "C" __global__ void __launch_bounds__(kCombineThreads)
    combine(const __grid_constant__ CombineParams p) {
  const CombineRule& rule = p.rule;
  const std::ptrdiff_t row = blockIdx.y;
  const int first = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  const int stride = static_cast<int>(gridDim.x * blockDim.x);
  const int rest = first + kCombineKept * stride;
  const auto weight_at = [&](int i) {
    return rule.norm_weight != nullptr && i < rule.size ? rule.norm_weight[i] : 1;
  };
  const auto input_at = [&](int i) { return i < rule.size ? p.input[row * p.input_pitch + i] : 0; };
  const auto added_at = [&](int i) {
    return p.added != nullptr && i < rule.size ? p.added[row * p.added_pitch + i] : 0;
  };

  pdl_launch_dependents();
  float weights[kCombineKept];
#pragma unroll
  for (int i = 0; i < kCombineKept; ++i) weights[i] = weight_at(first + i * stride);
  pdl_wait();
  float inputs[kCombineKept];
  float added[kCombineKept];
#pragma unroll
  for (int i = 0; i < kCombineKept; ++i) {
    inputs[i] = input_at(first + i * stride);
    added[i] = added_at(first + i * stride);
  }
  float factor = 1;
  if (rule.norm_weight != nullptr) {
    float squares = 0;
#pragma unroll
    for (const float x : inputs) squares += x * x;
    for (int i = rest; i < rule.size; i += stride) squares += input_at(i) * input_at(i);
    squares = across_block(squares, 0.0F, [](float a, float b) { return a + b; });
    factor = inverse_rms(squares, rule.size, rule.epsilon);
  }

  const auto store = [&](int i, float x, float weight, float other) {
    if (i >= rule.size) return;
    const float y = rule.formula(x * factor * weight, other);
    p.output[row * p.output_pitch + i] =
        p.gate != nullptr ? gated(rule.activation, p.gate[row * p.gate_pitch + i], y) : y;
  };
#pragma unroll
  for (int i = 0; i < kCombineKept; ++i) store(first + i * stride, inputs[i], weights[i], added[i]);
  for (int i = rest; i < rule.size; i += stride) store(i, input_at(i), weight_at(i), added_at(i));
}

}  // namespace thinbit::cuda
