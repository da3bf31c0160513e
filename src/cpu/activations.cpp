#include "cpu/activations.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <span>

namespace thinbit::cpu {
namespace {

/// Compares bit patterns, which vectorises and ranks NaN above everything.
float largest_magnitude(std::span<const float> values) {
  std::int32_t largest = 0;
  for (const float value : values) {
    largest = std::max(largest, std::bit_cast<std::int32_t>(value) & 0x7fffffff);
  }
  return std::bit_cast<float>(largest);
}

/// Floats near 1.5 * 2^23 are whole numbers, so the addition rounds; std::lrint would be a call.
std::int8_t round_to_code(float value) {
  return static_cast<std::int8_t>(std::bit_cast<std::uint32_t>(value + 0x1.8p23F));
}

}  // namespace

QuantizedBlock quantize(const FloatBlock& values, std::size_t scale_columns) {
  constexpr float kLargestCode = 127;
  QuantizedBlock block{};
  for (std::size_t half = 0; half < 2; ++half) {
    const std::size_t first = half * kHalfBlock;
    const float largest = scale_columns == kHalfBlock
                              ? largest_magnitude({&values[first], kHalfBlock})
                              : largest_magnitude(values);
    if (!std::isfinite(largest)) {
      block.scales[half] = std::numeric_limits<float>::quiet_NaN();
    } else if (largest != 0) {
      block.scales[half] = largest / kLargestCode;
      std::int8_t* codes = &block.codes[first];
      for (std::size_t i = 0; i < kHalfBlock; ++i) {
        // The reciprocal of a tiny `largest` would overflow.
        codes[i] = round_to_code(values[first + i] / largest * kLargestCode);
      }
      block.half_sums[half] =
          block.scales[half] * static_cast<float>(std::accumulate(codes, codes + kHalfBlock, 0));
    }
  }
  block.sum = block.half_sums[0] + block.half_sums[1];
  return block;
}

void apply_norm(const RmsNorm& norm, const float* input, float* output) {
  const std::size_t size = norm.gain.size();
  const double squares = std::transform_reduce(input, input + size, 0.0, std::plus{},
                                               [](double value) { return value * value; });
  const auto scale =
      static_cast<float>(1 / std::sqrt((squares / static_cast<double>(size)) + norm.epsilon));
  for (std::size_t i = 0; i < size; ++i) output[i] = input[i] * scale * norm.gain[i];
}

}  // namespace thinbit::cpu
