#pragma once

#include "cuda/device/ptx.cuh"
#include "model/formulas.h"

namespace thinbit::cuda {

inline constexpr float kLog2E = 1.44269504F;

__device__ __forceinline__ float4 operator+(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}
__device__ __forceinline__ float4 operator-(float4 a, float4 b) {
  return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w};
}
__device__ __forceinline__ float4 operator*(float4 a, float4 b) {
  return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}
__device__ __forceinline__ float4 operator*(float4 a, float b) { return a * float4{b, b, b, b}; }

/// Left to choose which products it fuses, the compiler rounds differently from kernel to kernel.
__device__ __forceinline__ float dot(float4 a, float4 b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, a.x * b.x)));
}

using thinbit::silu;
__device__ __forceinline__ float4 silu(float4 v) {
  return {silu(v.x), silu(v.y), silu(v.z), silu(v.w)};
}

__device__ __forceinline__ float inverse_rms(float squares, int count, float epsilon) {
  return rsqrtf(fast_divide(squares, static_cast<float>(count)) + epsilon);
}

}  // namespace thinbit::cuda
