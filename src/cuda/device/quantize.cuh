#pragma once

#include "cuda/device/ptx.cuh"

namespace thinbit::cuda {

/// Adding this to a float of magnitude under 2^22 rounds it to an integer, in the low bits.
inline constexpr float kIntegerBias = 0x1.8p23F;

/// A quarter of a block of 32 activations, as lane q of four holds it for an mma: the values from
/// 4q, and those from 16 + 4q.
struct BlockValues {
  float4 near;
  float4 far;
};

/// BlockValues in int8. A unit is the whole block or a half of it, and has a step (x) and the
/// sum of its rounded values (y). Sums take a layout's zero and minimum off the integer product,
/// and would overflow fp16.
template <int kUnits>
struct QuantizedBlock {
  uint2 codes;
  float2 units[kUnits];

  /// For the first kUnits lanes of the four, which store one each.
  [[nodiscard]] __device__ float2 unit_of_lane() const {
    return lane_index() % 4 == 0 ? units[0] : units[kUnits - 1];
  }
};

/// Magnitudes order as integers do, and unlike fmaxf that keeps a NaN.
__device__ __forceinline__ unsigned largest_magnitude(float4 v) {
  const auto bits = [](float x) { return __float_as_uint(x) & 0x7fffffffU; };
  return max(max(bits(v.x), bits(v.y)), max(bits(v.z), bits(v.w)));
}

/// What multiplies the values of a unit with that largest magnitude.
__device__ __forceinline__ float inverse_step(float top) {
  return top > 1e-30F ? fast_divide(127.0F, top) : 0.0F;
}
/// A value's int8 code, in the low byte.
__device__ __forceinline__ unsigned code_of(float value, float inverse_step) {
  return __float_as_uint(fmaf(value, inverse_step, kIntegerBias));
}
__device__ __forceinline__ float2 unit_of(float top, int code_sum) {
  // Unlike `*`, this is never fused with a later addition, so every kernel gets the same bits.
  const float step = __fmul_rn(top, 1.0F / 127);
  return {step, __fmul_rn(step, __int2float_rn(code_sum))};
}

/// Sums of two units' codes travel in one word, the second in its high half.
template <int kUnits>
__device__ __forceinline__ QuantizedBlock<kUnits> block_of(uint2 codes, float near_top,
                                                           float far_top, int sums) {
  if constexpr (kUnits == 1) {
    return {codes, {unit_of(near_top, sums)}};
  } else {
    const int near_sum = static_cast<short>(sums);
    return {codes, {unit_of(near_top, near_sum), unit_of(far_top, (sums - near_sum) >> 16)}};
  }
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
    const auto code = [inverse = inverse_step(top)](float x) { return code_of(x, inverse); };
    return __byte_perm(__byte_perm(code(v.x), code(v.y), 0x40),
                       __byte_perm(code(v.z), code(v.w), 0x40), 0x5410);
  };
  const uint2 codes{pack(values.near, near_top), pack(values.far, far_top)};

  const auto sum_of = [](unsigned four) { return __dp4a(static_cast<int>(four), 0x01010101, 0); };
  const int sums = lane_sum<1, 4>(sum_of(codes.x) + sum_of(codes.y) * (kUnits == 1 ? 1 : 0x10000));
  return block_of<kUnits>(codes, near_top, far_top, sums);
}

/// Quantises a block of which each lane of a warp has one value, which is quicker for a lone
/// block. Quarter q ends up in lane 4q.
template <int kUnits>
__device__ __forceinline__ QuantizedBlock<kUnits> quantize_lanes(float value, int lane) {
  const bool is_far = kUnits == 2 && lane >= 16;
  const unsigned magnitude = __float_as_uint(value) & 0x7fffffffU;
  const auto top_of = [](unsigned own) {
    return __uint_as_float(__reduce_max_sync(kAllLanes, own));
  };
  const float near_top = top_of(is_far ? 0 : magnitude);
  const float far_top = kUnits == 1 ? near_top : top_of(is_far ? magnitude : 0);
  const auto code =
      static_cast<signed char>(code_of(value, inverse_step(is_far ? far_top : near_top)));
  const unsigned four = lane_sum<1, 4>((code & 0xffU) << 8 * (lane % 4));
  return block_of<kUnits>({four, __shfl_down_sync(kAllLanes, four, 16)}, near_top, far_top,
                          __reduce_add_sync(kAllLanes, code * (is_far ? 0x10000 : 1)));
}

}  // namespace thinbit::cuda
