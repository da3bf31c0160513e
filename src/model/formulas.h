#pragma once

#include <cmath>
#include <cstdint>

#include "base/portable.h"

// The arithmetic of the steps on single values, for the CPU and the GPU alike.
namespace thinbit {

enum class Activation : std::uint8_t { kSilu, kGeluTanh };

THINBIT_HOST_DEVICE inline float sigmoid(float x) {
#ifdef __CUDA_ARCH__
  return __fdividef(1, 1 + __expf(-x));
#else
  return 1 / (1 + std::exp(-x));
#endif
}

THINBIT_HOST_DEVICE inline float silu(float x) { return x * sigmoid(x); }

THINBIT_HOST_DEVICE inline float softplus(float x) {
#ifdef __CUDA_ARCH__
  return x > 20 ? x : log1pf(__expf(x));
#else
  return fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
#endif
}

/// Both activations are x * sigmoid(this), since GELU's (1 + tanh(u)) / 2 is sigmoid(2u).
THINBIT_HOST_DEVICE inline float sigmoid_argument(Activation activation, float x) {
  const float linear = activation == Activation::kSilu ? 1 : 1.59576912F;  // 2 sqrt(2 / pi)
  const float cubic = activation == Activation::kSilu ? 0 : 0.044715F * linear;
  return x * (linear + (cubic * x * x));
}

/// Epilogue::kGated: SwiGLU or GeGLU.
THINBIT_HOST_DEVICE inline float gated(Activation activation, float gate, float up) {
  return gate * sigmoid(sigmoid_argument(activation, gate)) * up;
}

/// A Combine step, from its normed input on.
struct CombineFormula {
  float soft_cap;
  float times;
  float scale;

  THINBIT_HOST_DEVICE float operator()(float x, float added) const {
    if (soft_cap != 0) x = soft_cap * tanhf(x / soft_cap);
    return scale * (added + (times * x));
  }
};

}  // namespace thinbit
