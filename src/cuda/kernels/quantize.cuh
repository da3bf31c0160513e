#pragma once

#include "cuda/kernels/ptx.cuh"

namespace thinbit::cuda {

/// A quarter of a block of 32 activations, as lane q of four holds it for an mma: the values from
/// 4q, and those from 16 + 4q.
struct BlockValues {
  float4 near;
  float4 far;
};

/// The same quarter in int8, with what describes the whole block.
struct QuantizedBlock {
  uint2 codes;
  float step;
  /// Of the rounded values in each half. They take a layout's zero and minimum off the integer
  /// product, and would overflow fp16.
  float near_sum;
  float far_sum;
};

/// Called by whole warps; each four lanes quantise one block. NaN and infinity reach the step.
__device__ __forceinline__ QuantizedBlock quantize(const BlockValues& values) {
  // Magnitudes order as integers do, and unlike fmaxf that keeps a NaN.
  const auto largest = [](float4 v) {
    const auto bits = [](float x) { return __float_as_uint(x) & 0x7fffffffU; };
    return max(max(bits(v.x), bits(v.y)), max(bits(v.z), bits(v.w)));
  };
  const float top = __uint_as_float(lane_max<1, 4>(max(largest(values.near), largest(values.far))));
  const float inverse = top > 1e-30F ? __fdividef(127.0F, top) : 0.0F;

  // Adding 1.5 * 2^23 rounds to an integer, which the low byte then holds in two's complement.
  const auto pack = [inverse](float4 v) {
    const auto code = [inverse](float x) { return __float_as_uint(fmaf(x, inverse, 0x1.8p23F)); };
    return __byte_perm(__byte_perm(code(v.x), code(v.y), 0x40),
                       __byte_perm(code(v.z), code(v.w), 0x40), 0x5410);
  };
  const uint2 codes{pack(values.near), pack(values.far)};

  // Both sums cross the lanes in one word.
  const auto sum_of = [](unsigned four) { return __dp4a(static_cast<int>(four), 0x01010101, 0); };
  const int sums = lane_sum<1, 4>(sum_of(codes.x) + sum_of(codes.y) * 0x10000);
  const int near_sum = static_cast<short>(sums);
  const int far_sum = (sums - near_sum) >> 16;
  const float step = top * (1.0F / 127);
  return {codes, step, step * static_cast<float>(near_sum), step * static_cast<float>(far_sum)};
}

}  // namespace thinbit::cuda
