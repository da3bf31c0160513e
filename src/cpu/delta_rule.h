#pragma once

#include <array>
#include <cstddef>

namespace thinbit::cpu {

/// What one token brings to one value head of a GatedDeltaNet.
struct DeltaToken {
  std::size_t size;  ///< of each vector
  const float* query;
  const float* key;
  const float* value;
  float decay;
  float strength;
};

/// Updates `Columns` columns of the state from `first` on, and reads them with the query.
template <std::size_t Columns>
[[gnu::always_inline]] inline void update_columns(const DeltaToken& token, std::size_t first,
                                                  float* state, float* output) {
  const float decay = token.decay;
  std::array<float, Columns> change{};
  for (std::size_t row = 0; row < token.size; ++row) {
    const float* entries = state + (row * token.size) + first;
    for (std::size_t i = 0; i < Columns; ++i) change[i] += entries[i] * token.key[row];
  }
  for (std::size_t i = 0; i < Columns; ++i) {
    change[i] = token.strength * (token.value[first + i] - (decay * change[i]));
  }
  std::array<float, Columns> sums{};
  for (std::size_t row = 0; row < token.size; ++row) {
    float* entries = state + (row * token.size) + first;
    const float key = token.key[row];
    const float query = token.query[row];
    for (std::size_t i = 0; i < Columns; ++i) {
      entries[i] = (decay * entries[i]) + (key * change[i]);
      sums[i] += entries[i] * query;
    }
  }
  for (std::size_t i = 0; i < Columns; ++i) output[first + i] = sums[i];
}

/// Inlined into each set of kernels, so that the compiler vectorises it for their instructions.
[[gnu::always_inline]] inline void apply_delta_rule(const DeltaToken& token, float* state,
                                                    float* output) {
  constexpr std::size_t kColumns = 32;
  std::size_t first = 0;
  for (; first + kColumns <= token.size; first += kColumns) {
    update_columns<kColumns>(token, first, state, output);
  }
  for (; first < token.size; ++first) update_columns<1>(token, first, state, output);
}

}  // namespace thinbit::cpu
