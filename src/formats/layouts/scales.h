#pragma once

#include <cstdint>

namespace thinbit {

/// How a group's scale is made. An outer scale serves 128 columns of a row, and s is the group's
/// sub-scale. A minimum has the form of its scale, with a sub-minimum that is never negative.
enum class ScaleKind : std::uint8_t {
  kHalf,      ///< an fp16 number for each group
  kTwoLevel,  ///< an fp16 outer scale * s, which is signed if it has 8 bits
  kOdd,       ///< an fp16 outer scale * (2s + 1) * 2^-Layout::odd_shift
  kE8M0,      ///< 2^(s - 128), which is half of the E8M0 number s
  kE4M3,      ///< a float outer scale, Matrix::scale, * half of the unsigned E4M3 number s
};

}  // namespace thinbit
