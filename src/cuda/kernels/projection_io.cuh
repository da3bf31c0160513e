#pragma once

#include <cstddef>

#include "cuda/kernels/projection_params.h"
#include "cuda/kernels/ptx.cuh"
#include "cuda/kernels/quantize.cuh"

namespace thinbit::cuda {

/// Four values, with zeros from `columns` on. Only the rows of float layouts can be kRagged: end
/// between multiples of four.
template <bool kRagged>
__device__ __forceinline__ float4 load_four(const float* values, int at, int columns) {
  const float4 four = at < columns ? load_as<float4>(values + at) : float4{};
  if constexpr (!kRagged) return four;
  return {four.x, at + 1 < columns ? four.y : 0, at + 2 < columns ? four.z : 0,
          at + 3 < columns ? four.w : 0};
}

/// A lane's part of a block of 32.
template <bool kRagged>
__device__ __forceinline__ BlockValues load_block(const float* values, int block, int columns) {
  const int at = 32 * block + 4 * (lane_index() % 4);
  return {load_four<kRagged>(values, at, columns), load_four<kRagged>(values, at + 16, columns)};
}

__device__ __forceinline__ const float* input_row(const ProjectionInput& input, int token) {
  return input.values + static_cast<std::ptrdiff_t>(token) * input.pitch;
}

__device__ __forceinline__ float4 operator*(float4 a, float4 b) {
  return {a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w};
}
__device__ __forceinline__ BlockValues operator*(const BlockValues& a, const BlockValues& b) {
  return {a.near * b.near, a.far * b.far};
}

__device__ __forceinline__ float sum_of_squares(float4 v) {
  return v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
}
__device__ __forceinline__ float sum_of_squares(const BlockValues& values) {
  return sum_of_squares(values.near) + sum_of_squares(values.far);
}

/// A norm's gain goes into the activations; this, its common factor, onto the finished sums.
__device__ __forceinline__ float inverse_rms(const ProjectionInput& input, float squares) {
  return rsqrtf(__fdividef(squares, static_cast<float>(input.columns)) + input.epsilon);
}

__device__ __forceinline__ float silu(float x) { return __fdividef(x, 1 + __expf(-x)); }

/// Stores `y`, to which any bias and kSwiGlu have been applied.
__device__ __forceinline__ void store_output(FusedEpilogue epilogue, float* output, float y) {
  if (epilogue == FusedEpilogue::kAdd) {
    atomicAdd(output, y);  // the only addition to this value; it spares fetching the old one
  } else {
    *output = epilogue == FusedEpilogue::kGate ? silu(*output) * y : y;
  }
}

}  // namespace thinbit::cuda
