#pragma once

#include <array>
#include <type_traits>

#include "cpu/kernels.h"
#include "cpu/kernels/vectors.h"

namespace thinbit::cpu {

/// Updates the state's columns from `first` on, in strips of `Count` vectors or single floats, and
/// reads them with the query. Returns the first column that no whole strip covers.
template <class Isa, class Vector, std::size_t Count>
THINBIT_INLINE std::size_t update_strips(const DeltaToken& token, std::size_t first, float* state,
                                         float* output) {
  constexpr std::size_t kLanes = std::is_same_v<Vector, float> ? 1 : Isa::kLanes;
  const auto [size, query, key, value, decay, strength] = token;
  for (; first + (Count * kLanes) <= size; first += Count * kLanes) {
    std::array<Vector, Count> change{};
    for (std::size_t row = 0; row < size; ++row) {
      THINBIT_UNROLL
      for (std::size_t i = 0; i < Count; ++i) {
        change[i] += load<Vector>(state + (row * size) + first + (i * kLanes)) * key[row];
      }
    }
    THINBIT_UNROLL
    for (std::size_t i = 0; i < Count; ++i) {
      change[i] = strength * (load<Vector>(value + first + (i * kLanes)) - (decay * change[i]));
    }
    std::array<Vector, Count> sums{};
    for (std::size_t row = 0; row < size; ++row) {
      const float row_key = key[row];
      const float row_query = query[row];
      THINBIT_UNROLL
      for (std::size_t i = 0; i < Count; ++i) {
        float* entries = state + (row * size) + first + (i * kLanes);
        const Vector updated = (decay * load<Vector>(entries)) + (row_key * change[i]);
        store(entries, updated);
        sums[i] += updated * row_query;
      }
    }
    THINBIT_UNROLL
    for (std::size_t i = 0; i < Count; ++i) store(output + first + (i * kLanes), sums[i]);
  }
  return first;
}

template <class Isa>
THINBIT_KERNEL void delta_rule(const DeltaToken& token, float* state, float* output) {
  std::size_t first = update_strips<Isa, typename Isa::Floats, 4>(token, 0, state, output);
  first = update_strips<Isa, typename Isa::Floats, 1>(token, first, state, output);
  update_strips<Isa, float, 1>(token, first, state, output);
}

}  // namespace thinbit::cpu
