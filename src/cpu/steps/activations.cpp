#include "cpu/steps/activations.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>

namespace thinbit::cpu {
namespace {

double square(double value) { return value * value; }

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

float inverse_rms(const RmsNorm& norm, const float* input) {
  const std::size_t size = norm.weight.size();
  // Separate sums, so that the loop is vectorised.
  std::array<double, 8> sums{};
  const std::size_t whole = size / sums.size() * sums.size();
  for (std::size_t first = 0; first < whole; first += sums.size()) {
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += square(input[first + i]);
  }
  for (std::size_t i = whole; i < size; ++i) sums[0] += square(input[i]);
  const double squares = std::accumulate(sums.begin(), sums.end(), 0.0);
  return static_cast<float>(1 / std::sqrt((squares / static_cast<double>(size)) + norm.epsilon));
}

void apply_norm(const RmsNorm& norm, const float* input, float* output) {
  const float scale = inverse_rms(norm, input);
  for (std::size_t i = 0; i < norm.weight.size(); ++i)
    output[i] = input[i] * scale * norm.weight[i];
}

void apply_glu(const Kernels& kernels, Activation activation, std::span<float> gates,
               const float* up, float* output) {
  for (std::size_t i = 0; i < gates.size(); ++i) {
    const GluOperands operands(activation, gates[i], up[i]);
    gates[i] = operands.gate;
    output[i] = operands.up;
  }
  kernels.activate(activation, gates);
  for (std::size_t i = 0; i < gates.size(); ++i) output[i] *= gates[i];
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
