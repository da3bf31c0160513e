#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/half.h"
#include "cpu/activations.h"
#include "cpu/delta_rule.h"
#include "cpu/tile.h"
#include "model/kv_type.h"

namespace thinbit::cpu {

/// Tokens in one product, which all share the cost of reading and unpacking the weights.
inline constexpr std::size_t kMaxTokens = 64;

/// Sets sums[token][row] to the product of a tile's row and a token's activations. The result for
/// one token does not depend on the others in its batch.
using MultiplyTile = void (*)(const void* tile, const Activations& input, PerRow<float>* sums);

/// What the width of Kernels::add_rows must be a multiple of.
inline constexpr std::size_t kVectorFloats = 8;

/// The inner loops for one instruction set.
struct Kernels {
  std::string_view name;
  MultiplyTile (*multiply_for)(const Layout& layout);
  /// Adds weights[i] times row i to `sums`, for rows as wide as `sums` that follow one another.
  /// They hold halves, or signed codes of 8 or 4 bits, the first of a pair in a byte's low bits.
  void (*add_rows)(std::span<const float> weights, KvType type, const std::byte* rows,
                   std::span<float> sums);
  /// Writes a token into one head's matrix of state, and then reads that with the token's query.
  void (*delta_rule)(const DeltaToken& token, float* state, float* output);
};

const Kernels& scalar_kernels();

/// Null unless this processor has AVX2, FMA and F16C.
const Kernels* avx2_kernels();

}  // namespace thinbit::cpu
