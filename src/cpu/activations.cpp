#include "cpu/activations.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

namespace thinbit::cpu {
namespace {

constexpr float kLargestCode = 127;

using HalfBlock = std::array<float, kHalfBlock>;
using HalfCodes = std::array<std::int8_t, kHalfBlock>;

/// Compares bit patterns, which vectorises and ranks NaN above everything.
template <std::size_t Count>
float largest_magnitude(const std::array<float, Count>& values) {
  std::int32_t largest = 0;
#pragma GCC unroll 1  // unrolled, it would not be vectorised
  for (const float value : values) {
    largest = std::max(largest, std::bit_cast<std::int32_t>(value) & 0x7fffffff);
  }
  return std::bit_cast<float>(largest);
}

/// Floats near 1.5 * 2^23 are whole numbers, so the addition rounds; std::lrint would be a call.
std::int8_t round_to_code(float value) {
  return static_cast<std::int8_t>(std::bit_cast<std::uint32_t>(value + 0x1.8p23F));
}

HalfCodes round_to_codes(const HalfBlock& values, float largest) {
  HalfCodes codes;
#pragma GCC unroll 1
  for (std::size_t i = 0; i < kHalfBlock; ++i) {
    // The reciprocal of a tiny `largest` would overflow.
    codes[i] = round_to_code(values[i] / largest * kLargestCode);
  }
  return codes;
}

/// H of each run of `block` values, in place.
void hadamard(std::span<float> values, std::size_t block) {
  for (std::size_t stride = 1; stride < block; stride *= 2) {
    for (std::size_t first = 0; first < values.size(); first += 2 * stride) {
      for (std::size_t i = first; i < first + stride; ++i) {
        const float other = values[i + stride];
        values[i + stride] = values[i] - other;
        values[i] += other;
      }
    }
  }
  const float scale = 1 / std::sqrt(static_cast<float>(block));
  for (float& value : values) value *= scale;
}

}  // namespace

QuantizedBlock quantize(const FloatBlock& values, std::size_t scale_columns) {
  const auto halves = std::bit_cast<std::array<HalfBlock, 2>>(values);
  std::array largest{largest_magnitude(halves[0]), largest_magnitude(halves[1])};
  if (scale_columns == kBlockColumns) largest.fill(largest_magnitude(largest));

  QuantizedBlock block{};
  for (std::size_t half = 0; half < 2; ++half) {
    if (!std::isfinite(largest[half])) {
      block.scales[half] = std::numeric_limits<float>::quiet_NaN();
    } else if (largest[half] != 0) {
      const HalfCodes codes = round_to_codes(halves[half], largest[half]);
      std::ranges::copy(codes, &block.codes[half * kHalfBlock]);
      block.scales[half] = largest[half] / kLargestCode;
      block.half_sums[half] =
          block.scales[half] * static_cast<float>(std::accumulate(codes.begin(), codes.end(), 0));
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

void rotate(const Rotation& rotation, const float* input, float* output) {
  const std::vector<float>& signs = *rotation.signs;
  std::transform(signs.begin(), signs.end(), input, output, std::multiplies{});
  hadamard({output, signs.size()}, rotation.block);
}

void rotate_back(const Rotation& rotation, float* values) {
  const std::vector<float>& signs = *rotation.signs;
  hadamard({values, signs.size()}, rotation.block);
  std::transform(signs.begin(), signs.end(), values, values, std::multiplies{});
}

}  // namespace thinbit::cpu
