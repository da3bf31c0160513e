#pragma once

#include <cstdint>

#include "base/portable.h"
#include "formats/layouts/codebooks.h"
#include "formats/layouts/scales.h"
#include "formats/layouts/tables.h"

namespace thinbit {

/// What a weight's bits stand for. The integer kinds each give an unsigned byte.
enum class CodeKind : std::uint8_t {
  kBits,      ///< the code itself
  kBase3,     ///< kBits of two bits that are never 3, held five to a byte; only on a GPU
  kTable,     ///< see tables.h
  kCodebook,  ///< see codebooks.h
  kHalf,
  kBFloat16,
  kFloat,
};

/// How weights are held for computing: a kind of code times a kind of scale. Kernels are templates
/// over a Layout and never see a file format. With b its byte and g its group, an integer weight is
///
///     scale[g] * (stride * b - zero) + minimum[g]
struct Layout {
  CodeKind kind = CodeKind::kBits;
  int bits = 0;   ///< in a code, or in a codebook's index
  int group = 0;  ///< weights that share a scale: 16, 32, 64 or 128
  int stride = 1;
  int zero = 0;
  bool has_minimum = false;
  ScaleKind scales = ScaleKind::kHalf;
  int sub_bits = 0;   ///< in a sub-scale, and in a sub-minimum
  int odd_shift = 0;  ///< see ScaleKind::kOdd
  Table table{};
  Codebook codebook{};
  Signs signs{};

  [[nodiscard]] THINBIT_HOST_DEVICE constexpr bool is_integer() const {
    return kind < CodeKind::kHalf;
  }
  /// Binary or ternary weights, with one scale for a group.
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr bool is_low_bit() const {
    return is_integer() && bits <= 2 && scales == ScaleKind::kHalf;
  }
  /// Whether a slice has fp16 scales: one for each group, or an outer one.
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr bool has_half_scales() const {
    return scales != ScaleKind::kE8M0 && scales != ScaleKind::kE4M3;
  }
  /// What the scale is multiplied by, for any integer kind but a codebook.
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr int level(int code) const {
    if (kind != CodeKind::kTable) return (stride * code) - zero;
    return static_cast<int>(table_word(table, code / 4) >> (code % 4 * 8) & 0xff) - zero;
  }
  /// Int8 activations that share a scale. Real models have outliers that coarsen their whole block:
  /// on SmolLM2, blocks of 32 cost twice the KL divergence of 16. Layouts with larger groups or
  /// with sub-scales are short of arithmetic, and keep the 32 of Q8_1 where they can.
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr int activation_block() const {
    return group == 16 || (group == 32 && scales == ScaleKind::kHalf) ? 16 : 32;
  }

  [[nodiscard]] constexpr Layout two_level(int sub_scale_bits = 8) const {
    return with_scales(ScaleKind::kTwoLevel, sub_scale_bits);
  }
  [[nodiscard]] constexpr Layout odd(int sub_scale_bits, int shift) const {
    Layout layout = with_scales(ScaleKind::kOdd, sub_scale_bits);
    layout.odd_shift = shift;
    return layout;
  }
  [[nodiscard]] constexpr Layout with_scales(ScaleKind scale_kind, int sub_scale_bits = 8) const {
    Layout layout = *this;
    layout.scales = scale_kind;
    layout.sub_bits = sub_scale_bits;
    return layout;
  }

  friend constexpr bool operator==(const Layout&, const Layout&) = default;
};

constexpr Layout of_bits(int bits, int group, int zero, int stride = 1) {
  return {.bits = bits, .group = group, .stride = stride, .zero = zero};
}
constexpr Layout of_bits_and_minimum(int bits, int group) {
  return {.bits = bits, .group = group, .has_minimum = true};
}
constexpr Layout of_table(Table table, int group) {
  const int zero = table == Table::kIq4 ? 128 : 12;
  return {.kind = CodeKind::kTable, .bits = 4, .group = group, .zero = zero, .table = table};
}
constexpr Layout of_codebook(Codebook codebook, int index_bits, Signs signs, int group) {
  return {.kind = CodeKind::kCodebook,
          .bits = index_bits,
          .group = group,
          .zero = codebook == Codebook::kIq1 ? kIq1Zero : kMagnitudeZero,
          .codebook = codebook,
          .signs = signs};
}

/// Every layout, as X(name, definition). Back ends generate their kernels and dispatch from this
/// list. A name gives the bits (after t for a table), the group (g for one level, k for two) and m
/// for a minimum; or it is that of the one type that has the layout.
#define THINBIT_INTEGER_LAYOUTS(X)                                                \
  X(b1g128, of_bits(1, 128, 1, /*stride=*/2))                                     \
  X(b2g64, of_bits(2, 64, 1))                                                     \
  X(b2g128, of_bits(2, 128, 1))                                                   \
  X(b4g32, of_bits(4, 32, 8))                                                     \
  X(b4g32m, of_bits_and_minimum(4, 32))                                           \
  X(b5g32, of_bits(5, 32, 16))                                                    \
  X(b5g32m, of_bits_and_minimum(5, 32))                                           \
  X(b8g32, of_bits(8, 32, 128))                                                   \
  X(b2k16m, of_bits_and_minimum(2, 16).two_level(4))                              \
  X(b3k16, of_bits(3, 16, 4).two_level())                                         \
  X(b4k32m, of_bits_and_minimum(4, 32).two_level())                               \
  X(b5k32m, of_bits_and_minimum(5, 32).two_level())                               \
  X(b6k16, of_bits(6, 16, 32).two_level())                                        \
  X(t4g32, of_table(Table::kIq4, 32))                                             \
  X(t4k32, of_table(Table::kIq4, 32).two_level())                                 \
  X(mxfp4, of_table(Table::kFp4, 32).with_scales(ScaleKind::kE8M0))               \
  X(nvfp4, of_table(Table::kFp4, 16).with_scales(ScaleKind::kE4M3))               \
  X(iq1_s, of_codebook(Codebook::kIq1, 11, Signs::kBy32, 32).odd(3, 3))           \
  X(iq1_m, of_codebook(Codebook::kIq1, 11, Signs::kBy8, 16).odd(3, 3))            \
  X(iq2_xxs, of_codebook(Codebook::kIq2Xxs, 8, Signs::kEvenParity, 32).odd(4, 3)) \
  X(iq2_xs, of_codebook(Codebook::kIq2Xs, 9, Signs::kEvenParity, 16).odd(4, 3))   \
  X(iq2_s, of_codebook(Codebook::kIq2S, 10, Signs::kEach, 16).odd(4, 3))          \
  X(iq3_xxs, of_codebook(Codebook::kIq3Xxs, 8, Signs::kEvenParity, 32).odd(4, 2)) \
  X(iq3_s, of_codebook(Codebook::kIq3S, 9, Signs::kEach, 32).odd(4, 0))

#define THINBIT_LAYOUTS(X)                 \
  THINBIT_INTEGER_LAYOUTS(X)               \
  X(f16, Layout{CodeKind::kHalf, 16})      \
  X(bf16, Layout{CodeKind::kBFloat16, 16}) \
  X(f32, Layout{CodeKind::kFloat, 32})

namespace layouts {
#define THINBIT_DEFINE_LAYOUT(name, ...) inline constexpr Layout name = __VA_ARGS__;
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
