#include "cpu/activations.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

namespace thinbit::cpu {
namespace {

/// Compares bit patterns, which vectorises and ranks NaN above everything.
float largest_magnitude(const FloatBlock& values) {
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

QuantizedBlock quantize(const FloatBlock& values) {
  constexpr float kLargestCode = 127;
  const float largest = largest_magnitude(values);
  if (!std::isfinite(largest)) return {.scale = std::numeric_limits<float>::quiet_NaN()};
  if (largest == 0) return {};

  QuantizedBlock block{.scale = largest / kLargestCode};
  for (std::size_t i = 0; i < kBlockColumns; ++i) {
    // The reciprocal of a tiny `largest` would overflow.
    block.codes[i] = round_to_code(values[i] / largest * kLargestCode);
  }
  const std::int8_t* middle = block.codes.data() + (kBlockColumns / 2);
  block.half_sums = {static_cast<float>(std::accumulate(middle - (kBlockColumns / 2), middle, 0)),
                     static_cast<float>(std::accumulate(middle, middle + (kBlockColumns / 2), 0))};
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
