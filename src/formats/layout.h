#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/portable.h"

namespace thinbit {

enum class CodeKind : std::uint8_t { kInteger, kHalf, kBFloat16, kFloat };

/// The 16 levels of ggml's IQ4 types, plus 128.
inline constexpr std::array<std::uint8_t, 16> kCodeTable{1,   24,  45,  63,  79,  93,  106, 118,
                                                         129, 141, 153, 166, 181, 197, 217, 241};

/// Four entries of the table, the first in the lowest byte. Device code can read only scalars.
template <std::size_t kWord>
inline constexpr std::uint32_t kCodeTableWord =
    kCodeTable[4 * kWord] | kCodeTable[4 * kWord + 1] << 8 | kCodeTable[4 * kWord + 2] << 16 |
    std::uint32_t{kCodeTable[4 * kWord + 3]} << 24;

/// How weights are held for computing: a kind of code and a scheme of scales. Kernels are templates
/// over a Layout and never see a file format. With c an unsigned code and g its group, a weight is
///
///     one level:   scale[g]             * (stride * c - zero) + minimum[g]
///     two levels:  scale * sub_scale[g] * (stride * c - zero) + minimum * sub_minimum[g]
///
/// where scales and minima are fp16, sub-scales are int8, and sub-minima are uint8. With `table`,
/// kCodeTable[c] takes the place of c.
struct Layout {
  CodeKind kind = CodeKind::kInteger;
  int bits = 0;
  int group = 0;  ///< weights that share a scale: 16, 32, 64 or 128
  int stride = 1;
  int zero = 0;
  bool has_minimum = false;
  bool two_level = false;
  bool table = false;
  bool base3 = false;  ///< on a GPU, two-bit codes that are never 3 may be held five to a byte

  [[nodiscard]] THINBIT_HOST_DEVICE constexpr bool is_integer() const {
    return kind == CodeKind::kInteger;
  }
  /// Binary or ternary weights, with one scale for a group.
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr bool is_low_bit() const {
    return is_integer() && bits <= 2 && !two_level;
  }
  /// What the scale is multiplied by.
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr int level(int code) const {
    if (!table) return stride * code - zero;
    const std::uint32_t word = code < 8 ? (code < 4 ? kCodeTableWord<0> : kCodeTableWord<1>)
                                        : (code < 12 ? kCodeTableWord<2> : kCodeTableWord<3>);
    return static_cast<int>(word >> (code % 4 * 8) & 0xff) - zero;
  }
  /// Int8 activations that share a scale. Real models have outliers that coarsen their whole block:
  /// on SmolLM2, blocks of 32 cost twice the KL divergence of 16. Layouts with larger groups or
  /// with two levels are short of arithmetic, and keep the 32 of Q8_1 where they can.
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr int activation_block() const {
    return group == 16 || (group == 32 && !two_level) ? 16 : 32;
  }
  friend constexpr bool operator==(const Layout&, const Layout&) = default;
};

/// Every layout, as X(name, fields). Back ends generate their kernels and dispatch from this list.
/// A name gives the bits (after t for a table), the group (g for one level, k for two) and m for a
/// minimum.
#define THINBIT_LAYOUTS(X)                                                        \
  X(b1g128, .bits = 1, .group = 128, .stride = 2, .zero = 1)                      \
  X(b2g64, .bits = 2, .group = 64, .zero = 1)                                     \
  X(b2g128, .bits = 2, .group = 128, .zero = 1)                                   \
  X(b4g32, .bits = 4, .group = 32, .zero = 8)                                     \
  X(b4g32m, .bits = 4, .group = 32, .has_minimum = true)                          \
  X(b5g32, .bits = 5, .group = 32, .zero = 16)                                    \
  X(b5g32m, .bits = 5, .group = 32, .has_minimum = true)                          \
  X(b8g32, .bits = 8, .group = 32, .zero = 128)                                   \
  X(b2k16m, .bits = 2, .group = 16, .has_minimum = true, .two_level = true)       \
  X(b3k16, .bits = 3, .group = 16, .zero = 4, .two_level = true)                  \
  X(b4k32m, .bits = 4, .group = 32, .has_minimum = true, .two_level = true)       \
  X(b5k32m, .bits = 5, .group = 32, .has_minimum = true, .two_level = true)       \
  X(b6k16, .bits = 6, .group = 16, .zero = 32, .two_level = true)                 \
  X(t4g32, .bits = 4, .group = 32, .zero = 128, .table = true)                    \
  X(t4k32, .bits = 4, .group = 32, .zero = 128, .two_level = true, .table = true) \
  X(f16, .kind = CodeKind::kHalf, .bits = 16)                                     \
  X(bf16, .kind = CodeKind::kBFloat16, .bits = 16)                                \
  X(f32, .kind = CodeKind::kFloat, .bits = 32)

namespace layouts {
#define THINBIT_DEFINE_LAYOUT(name, ...) inline constexpr Layout name{__VA_ARGS__};
THINBIT_LAYOUTS(THINBIT_DEFINE_LAYOUT)
#undef THINBIT_DEFINE_LAYOUT
}  // namespace layouts

/// Calls `visit.template operator()<layout>(name)` for the listed layout that equals `wanted`.
template <class Visitor>
constexpr void with_layout(const Layout& wanted, Visitor&& visit) {
#define THINBIT_VISIT_LAYOUT(name, ...) \
  if (wanted == layouts::name) visit.template operator()<layouts::name>(#name);
  THINBIT_LAYOUTS(THINBIT_VISIT_LAYOUT)
#undef THINBIT_VISIT_LAYOUT
}

}  // namespace thinbit
