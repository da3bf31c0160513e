#pragma once

#include "cuda/kernels/ptx.cuh"

namespace thinbit::cuda {

/// Adding this to a float of magnitude under 2^22 rounds it to an integer, in the low bits.
inline constexpr float kIntegerBias = 0x1.8p23F;

/// A quarter of a block of 32 activations, as lane q of four holds it for an mma: the values from
/// 4q, and those from 16 + 4q.
struct BlockValues {
  float4 near;
  float4 far;
};

/// The same quarter in int8. A unit is the whole block or a half of it, and has a step (x) and the
/// sum of its rounded values (y). Sums take a layout's zero and minimum off the integer product,
/// and would overflow fp16.
template <int kUnits>
struct QuantizedBlock {
  uint2 codes;
  float2 units[kUnits];
  int code_sums;  ///< see unit_of()

  /// For the first kUnits lanes of the four, which store one each.
  [[nodiscard]] __device__ float2 unit_of_lane() const {
    return lane_index() % 4 == 0 ? units[0] : units[kUnits - 1];
  }
};

/// Unit `index` of a block, from its step. Where there are two, their sums of codes share a word.
template <int kUnits>
__device__ __forceinline__ float2 unit_of(float step, int code_sums, int index) {
  const int near = kUnits == 1 ? code_sums : static_cast<short>(code_sums);
  return {step, step * __int2float_rn(index == 0 ? near : (code_sums - near) >> 16)};
}

/// Magnitudes order as integers do, and unlike fmaxf that keeps a NaN.
__device__ __forceinline__ unsigned largest_magnitude(float4 v) {
  const auto bits = [](float x) { return __float_as_uint(x) & 0x7fffffffU; };
  return max(max(bits(v.x), bits(v.y)), max(bits(v.z), bits(v.w)));
}

/// Called by whole warps; each four lanes quantise one block. NaN and infinity reach the step.
template <int kUnits>
__device__ __forceinline__ QuantizedBlock<kUnits> quantize(const BlockValues& values) {
  const auto top_of = [](unsigned largest) { return __uint_as_float(lane_max<1, 4>(largest)); };
  const unsigned near = largest_magnitude(values.near);
  const unsigned far = largest_magnitude(values.far);
  const float near_top = top_of(kUnits == 1 ? max(near, far) : near);
  const float far_top = kUnits == 1 ? near_top : top_of(far);

  const auto pack = [](float4 v, float top) {
    const float inverse = top > 1e-30F ? __fdividef(127.0F, top) : 0.0F;
    const auto code = [inverse](float x) {
      return __float_as_uint(fmaf(x, inverse, kIntegerBias));
    };
    return __byte_perm(__byte_perm(code(v.x), code(v.y), 0x40),
                       __byte_perm(code(v.z), code(v.w), 0x40), 0x5410);
  };
  const uint2 codes{pack(values.near, near_top), pack(values.far, far_top)};

  const auto sum_of = [](unsigned four) { return __dp4a(static_cast<int>(four), 0x01010101, 0); };
  const int sums = lane_sum<1, 4>(sum_of(codes.x) + sum_of(codes.y) * (kUnits == 1 ? 1 : 0x10000));
  QuantizedBlock<kUnits> block{codes, {unit_of<kUnits>(near_top * (1.0F / 127), sums, 0)}, sums};
  if constexpr (kUnits == 2) block.units[1] = unit_of<kUnits>(far_top * (1.0F / 127), sums, 1);
  return block;
}

}  // namespace thinbit::cuda
