#pragma once

// A product's input. These are plain loops, which the compiler vectorises for each Isa.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "cpu/kernels.h"
#include "cpu/kernels/vectors.h"

namespace thinbit::cpu {

/// What a product needs to know of an integer layout once its codes are bytes. Layouts of one form
/// share their code for batches.
struct Form {
  int bits;                 ///< that the largest byte needs
  std::size_t run_columns;  ///< activations that share a scale
  bool has_zero;
  bool has_minimum;
};

using FloatSlice = std::array<float, kSliceWeights>;

/// 128 activations as scale * code, in runs. A NaN or infinity makes its run's scale NaN.
struct QuantizedSlice {
  static constexpr std::size_t kMostRuns = 8;

  std::array<std::int8_t, kSliceWeights> codes;  ///< never -128, so they can be negated
  std::array<float, kMostRuns> scales;
  /// For weights with a zero, -zero * the sum of the run's codes, which its dot product starts
  /// from. For those with a minimum, the bits of the float scale * that sum.
  std::array<std::int32_t, kMostRuns> corrections;
};
static_assert(sizeof(QuantizedSlice) <= kInputSliceBytes);

template <class Isa, std::size_t Columns>
THINBIT_INLINE void quantize_run(const float* values, std::size_t run, int zero,
                                 QuantizedSlice& slice) {
  constexpr float kLargestCode = 127;
  // Comparing bit patterns vectorises, and ranks NaN above everything.
  std::int32_t largest_bits = 0;
  THINBIT_ROLLED  // unrolled, it would not be vectorised
      for (std::size_t i = 0; i < Columns; ++i) {
    largest_bits = std::max(largest_bits, std::bit_cast<std::int32_t>(values[i]) & 0x7fffffff);
  }
  const auto largest = std::bit_cast<float>(largest_bits);

  std::array<std::int8_t, Columns> codes{};
  std::int32_t sum = 0;
  if (std::isfinite(largest) && largest != 0) {
    constexpr float kRounder = 0x1.8p23F;  // floats near it are whole numbers
    THINBIT_ROLLED
    for (std::size_t i = 0; i < Columns; ++i) {
      // The reciprocal of a tiny `largest` would overflow.
      const float rounded = (values[i] / largest * kLargestCode) + kRounder;
      const auto code =
          std::bit_cast<std::int32_t>(rounded) - std::bit_cast<std::int32_t>(kRounder);
      codes[i] = static_cast<std::int8_t>(code);
      sum += code;
    }
  }
  const float scale =
      std::isfinite(largest) ? largest / kLargestCode : std::numeric_limits<float>::quiet_NaN();
  std::memcpy(&slice.codes[run * Columns], codes.data(), Columns);
  slice.scales[run] = scale;
  slice.corrections[run] =
      zero != 0 ? -zero * sum : std::bit_cast<std::int32_t>(scale * static_cast<float>(sum));
}

/// The slice of `values` from column `first` on, padded with zeros.
inline FloatSlice padded_slice(const float* values, std::size_t first, std::size_t columns) {
  FloatSlice slice{};
  std::copy_n(values + first, std::min(kSliceWeights, columns - first), slice.begin());
  return slice;
}

template <class Isa, std::size_t RunColumns>
THINBIT_KERNEL void quantize(const float* values, std::size_t token, const Activations& input,
                             int zero) {
  auto* slice = static_cast<QuantizedSlice*>(input.slices) + token;
  FloatSlice last;
  for (std::size_t first = 0; first < input.columns; first += kSliceWeights) {
    const float* source = values + first;
    if (input.columns - first < kSliceWeights) {
      last = padded_slice(values, first, input.columns);
      source = last.data();
    }
    THINBIT_ROLLED
    for (std::size_t run = 0; run < kSliceWeights / RunColumns; ++run) {
      quantize_run<Isa, RunColumns>(source + (run * RunColumns), run, zero,
                                    slice[first / kSliceWeights * input.tokens]);
    }
  }
}

inline void copy_floats(const float* values, std::size_t token, const Activations& input) {
  auto* slice = static_cast<FloatSlice*>(input.slices) + token;
  for (std::size_t first = 0; first < input.columns; first += kSliceWeights) {
    slice[first / kSliceWeights * input.tokens] = padded_slice(values, first, input.columns);
  }
}

}  // namespace thinbit::cpu
