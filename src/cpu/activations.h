#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "cpu/tile.h"
#include "model/model.h"

namespace thinbit::cpu {

using FloatBlock = std::array<float, kBlockColumns>;

inline constexpr std::size_t kHalfBlock = kBlockColumns / 2;

/// 32 activations as scale * codes. A NaN or infinity makes the scale over it NaN.
struct QuantizedBlock {
  std::array<std::int8_t, kBlockColumns> codes;  ///< never -128, so they can be negated
  std::array<float, 2> scales;                   ///< of the first and the last 16
  std::array<float, 2> half_sums;                ///< of scale * codes, likewise
  float sum;

  template <std::size_t RunColumns>
  [[nodiscard]] const float& run_sum(std::size_t run) const {
    return RunColumns == kBlockColumns ? sum : half_sums[run];
  }
};

/// A projection's input, padded with zeros to whole slices. Block b of token t is at b * tokens +
/// t, the order in which kernels read.
struct Activations {
  const QuantizedBlock* by_halves;  ///< with a scale for each half block
  const QuantizedBlock* by_blocks;  ///< with one for both
  const FloatBlock* floats;         ///< for float layouts
  std::size_t columns;
  std::size_t tokens;

  [[nodiscard]] const QuantizedBlock* quantized_for(const Layout& layout) const {
    return layout.activation_block() == kHalfBlock ? by_halves : by_blocks;
  }
};

/// `scale_columns`, kHalfBlock or kBlockColumns, share a scale.
QuantizedBlock quantize(const FloatBlock& values, std::size_t scale_columns);

/// Normalises norm.gain.size() values; `output` may be `input`.
void apply_norm(const RmsNorm& norm, const float* input, float* output);

/// H(signs * input); `output` may be `input`.
void rotate(const Rotation& rotation, const float* input, float* output);
/// values = signs * H(values)
void rotate_back(const Rotation& rotation, float* values);

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }
inline float silu(float x) { return x / (1 + std::exp(-x)); }

}  // namespace thinbit::cpu
