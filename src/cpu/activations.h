#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cpu/tile.h"
#include "model/model.h"

namespace thinbit::cpu {

using FloatBlock = std::array<float, kBlockColumns>;

/// 32 activations as scale * codes. A NaN or infinity among them makes the scale NaN.
struct QuantizedBlock {
  std::array<std::int8_t, kBlockColumns> codes;  ///< never -128, so they can be negated
  float scale;
  float sum;                       ///< of the codes, and so exact
  std::array<float, 2> half_sums;  ///< of the first and the last 16

  template <std::size_t RunColumns>
  [[nodiscard]] const float& run_sum(std::size_t run) const {
    return RunColumns == kBlockColumns ? sum : half_sums[run];
  }
};

/// A projection's input, padded with zeros to whole slices. Block b of token t is at b * tokens +
/// t, the order in which kernels read.
struct Activations {
  const QuantizedBlock* quantized;  ///< for integer layouts
  const FloatBlock* floats;         ///< for float layouts
  std::size_t columns;
  std::size_t tokens;
};

QuantizedBlock quantize(const FloatBlock& values);

/// Normalises norm.gain.size() values; `output` may be `input`.
void apply_norm(const RmsNorm& norm, const float* input, float* output);

}  // namespace thinbit::cpu
