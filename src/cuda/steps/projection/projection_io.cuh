#pragma once

#include <cstddef>

#include "cuda/device/float_math.cuh"
#include "cuda/device/narrow_floats.cuh"
#include "cuda/device/quantize.cuh"
#include "cuda/steps/projection/projection_params.h"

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
template <bool kRagged, class Row>
__device__ __forceinline__ BlockValues load_block(Row values, int block, int columns) {
  const int at = 32 * block + 4 * (lane_index() % 4);
  return {load_four<kRagged>(values, at, columns), load_four<kRagged>(values, at + 16, columns)};
}

/// Stores a lane's part of a block. It may write up to a multiple of four columns.
__device__ __forceinline__ void store_block(float* values, int block, int columns,
                                            const BlockValues& part) {
  const int at = 32 * block + 4 * (lane_index() % 4);
  if (at < columns) *reinterpret_cast<float4*>(values + at) = part.near;
  if (at + 16 < columns) *reinterpret_cast<float4*>(values + at + 16) = part.far;
}

#if __CUDA_ARCH__ >= 900
inline constexpr bool kVectorAtomics = true;
#else
inline constexpr bool kVectorAtomics = false;
#endif

/// Adds a lane's part to a whole block, without fetching that. It needs kVectorAtomics.
__device__ __forceinline__ void add_block([[maybe_unused]] float* values,
                                          [[maybe_unused]] int block,
                                          [[maybe_unused]] const BlockValues& part) {
#if __CUDA_ARCH__ >= 900
  float4* own = reinterpret_cast<float4*>(values) + 8 * block + lane_index() % 4;
  atomicAdd(own, part.near);
  atomicAdd(own + 4, part.far);
#endif
}

__device__ __forceinline__ const float* input_row(const ProjectionInput& input, int token) {
  return static_cast<const float*>(input.values) + static_cast<std::ptrdiff_t>(token) * input.pitch;
}

__device__ __forceinline__ BlockValues operator*(const BlockValues& a, const BlockValues& b) {
  return {a.near * b.near, a.far * b.far};
}
__device__ __forceinline__ BlockValues operator*(const BlockValues& a, float b) {
  return {a.near * b, a.far * b};
}
__device__ __forceinline__ BlockValues operator+(const BlockValues& a, const BlockValues& b) {
  return {a.near + b.near, a.far + b.far};
}

/// The values of the lane whose index differs by the bits of `distance`.
__device__ __forceinline__ BlockValues from_lane_xor(const BlockValues& values, int distance) {
  const auto one = [distance](float x) { return __shfl_xor_sync(kAllLanes, x, distance); };
  const auto four = [&](float4 v) { return float4{one(v.x), one(v.y), one(v.z), one(v.w)}; };
  return {four(values.near), four(values.far)};
}

__device__ __forceinline__ float dot(const BlockValues& a, const BlockValues& b) {
  return dot(a.near, b.near) + dot(a.far, b.far);
}

/// A token's sum from those of a tile's blocks. All kernels keep to this order, so that a token's
/// bits do not depend on its company.
__device__ __forceinline__ float sum_of_blocks(float4 blocks) {
  return (blocks.x + blocks.y) + (blocks.z + blocks.w);
}

/// A norm's weight goes into the activations; this, its common factor, onto the finished sums.
__device__ __forceinline__ float inverse_rms(const ProjectionInput& input, float squares) {
  return inverse_rms(squares, input.columns, input.epsilon);
}

/// Applies the epilogue to `y`, which has its bias, for value `at` of the output. With kGlu, `y` is
/// the gate of `up`.
__device__ __forceinline__ void store_output(FusedEpilogue epilogue, const ProjectionOutput& output,
                                             std::ptrdiff_t at, float y, float up = 0) {
  float* value = static_cast<float*>(output.values) + at;
  if (epilogue == FusedEpilogue::kGlu) y = gated(output.activation, y, up);
  if (epilogue == FusedEpilogue::kNarrow) {
    static_cast<std::uint16_t*>(output.values)[at] = narrow(output.type, y);
  } else if (epilogue == FusedEpilogue::kAdd) {
    atomicAdd(value, y);  // the only addition to this value; it spares fetching the old one
  } else {
    *value = epilogue == FusedEpilogue::kGate ? gated(output.activation, *value, y) : y;
  }
}

}  // namespace thinbit::cuda
