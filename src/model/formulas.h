#pragma once

#include <cmath>
#include <cstdint>

#include "base/portable.h"

// The arithmetic of the steps on single values, for the CPU and the GPU alike.
namespace thinbit {

/// How a gate g and the value u that it gates make an output.
enum class Activation : std::uint8_t {
  kSilu,         ///< silu(g) * u
  kGeluTanh,     ///< gelu(g) * u
  kClampedSilu,  ///< kSilu, with g at most kGluLimit and u within that of zero
  kGptOss,       ///< g * sigmoid(1.702 g) * (u + 1), after the same clamps
};

inline constexpr float kGluLimit = 7;

THINBIT_HOST_DEVICE constexpr bool clamps(Activation activation) {
  return activation >= Activation::kClampedSilu;
}

THINBIT_HOST_DEVICE inline float sigmoid(float x) {
#ifdef __CUDA_ARCH__
  // __expf and __fdividef would also allow for subnormal numbers, which the 1 hides.
  float y = -1.44269504F * x;
  asm("ex2.approx.ftz.f32 %0, %0; add.f32 %0, %0, 1.0; rcp.approx.ftz.f32 %0, %0;" : "+f"(y));
  return y;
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

/// Every activation is x * sigmoid(this), since GELU's (1 + tanh(u)) / 2 is sigmoid(2u).
THINBIT_HOST_DEVICE inline float sigmoid_argument(Activation activation, float x) {
  constexpr float kGeluSlope = 1.59576912F;  // 2 sqrt(2 / pi)
  const bool gelu = activation == Activation::kGeluTanh;
  const float swish_slope = activation == Activation::kGptOss ? 1.702F : 1;
  return x * ((gelu ? kGeluSlope : swish_slope) + ((gelu ? 0.044715F * kGeluSlope : 0) * x * x));
}

/// A gate and its value as an activation takes them. The clamps keep a NaN, as fminf would not.
struct GluOperands {
  THINBIT_HOST_DEVICE GluOperands(Activation activation, float raw_gate, float raw_up)
      : gate(raw_gate), up(raw_up) {
    if (!clamps(activation)) return;
    if (gate > kGluLimit) gate = kGluLimit;
    if (fabsf(up) > kGluLimit) up = copysignf(kGluLimit, up);
    if (activation == Activation::kGptOss) up += 1;
  }

  float gate;
  float up;
};

/// Epilogue::kGated: SwiGLU, GeGLU and their clamped forms.
THINBIT_HOST_DEVICE inline float gated(Activation activation, float gate, float up) {
  const GluOperands x(activation, gate, up);
  return x.gate * sigmoid(sigmoid_argument(activation, x.gate)) * x.up;
}

/// Makes attention sharper at late positions, as Mistral 3 does.
struct QueryTemperature {
  float beta = 0;
  int period = 1;

  /// What multiplies the queries at `position`.
  [[nodiscard]] THINBIT_HOST_DEVICE float factor(int position) const {
    if (beta == 0) return 1;
    const int periods = position / period;
    return 1 + (beta * logf(static_cast<float>(1 + periods)));
  }
};

/// The first position that `position` sees through a sliding window; a window of 0 hides none.
THINBIT_HOST_DEVICE constexpr int window_start(int position, int window) {
  return window == 0 || position < window ? 0 : position - window + 1;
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
