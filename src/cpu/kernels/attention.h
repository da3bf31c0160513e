#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "cpu/kernels.h"
#include "cpu/kernels/vectors.h"

namespace thinbit::cpu {

/// One vector of cached values or codes.
template <class Isa, KvType Type>
THINBIT_INLINE typename Isa::Floats load_cached(const std::byte* values) {
  using Ints = typename Isa::Ints;
  if constexpr (Type == KvType::kF16) {
    return load_floats<Isa>(reinterpret_cast<const Half*>(values));
  } else if constexpr (Type == KvType::kQ8) {
    return load_floats<Isa>(reinterpret_cast<const std::int8_t*>(values));
  } else {
    // Each lane takes the word that holds its code, and moves the code to the top for its sign.
    std::array<std::int32_t, 2> words{};
    std::memcpy(words.data(), values, Isa::kLanes / 2);
    const Ints lanes = lane_numbers<Isa>();
    const Ints word = lanes < 8 ? broadcast<Ints>(words[0]) : broadcast<Ints>(words[1]);
    return to_floats<Isa>((word << (28 - (4 * (lanes & 7)))) >> 28);
  }
}

/// add_rows for the columns from `first` on, in strips of `Vectors` registers for each head.
template <class Isa, KvType Type, std::size_t Heads, std::size_t Vectors>
THINBIT_INLINE void add_strips(const CachedRows& rows, const float* weights, float* sums,
                               std::size_t first) {
  using Floats = typename Isa::Floats;
  constexpr std::size_t kWidth = Vectors * Isa::kLanes;
  constexpr std::size_t kVectorBytes = Isa::kLanes * code_bits(Type) / 8;
  const std::size_t row_bytes = rows.width / Isa::kLanes * kVectorBytes;
  for (; first + kWidth <= rows.width; first += kWidth) {
    std::array<std::array<Floats, Heads>, Vectors> strip;
    THINBIT_UNROLL
    for (std::size_t i = 0; i < Vectors; ++i) {
      THINBIT_UNROLL
      for (std::size_t head = 0; head < Heads; ++head) {
        strip[i][head] = load<Floats>(sums + (head * kMaxHeadSize) + first + (i * Isa::kLanes));
      }
    }
    const std::byte* codes = rows.start + (first / Isa::kLanes * kVectorBytes);
    for (std::size_t row = 0; row < rows.count; ++row, codes += row_bytes) {
      THINBIT_UNROLL
      for (std::size_t i = 0; i < Vectors; ++i) {
        const Floats values = load_cached<Isa, Type>(codes + (i * kVectorBytes));
        THINBIT_UNROLL
        for (std::size_t head = 0; head < Heads; ++head) {
          const auto weight = broadcast<Floats>(weights[(head * kMaxHeadSize) + row]);
          strip[i][head] = Isa::fma(weight, values, strip[i][head]);
        }
      }
    }
    THINBIT_UNROLL
    for (std::size_t i = 0; i < Vectors; ++i) {
      THINBIT_UNROLL
      for (std::size_t head = 0; head < Heads; ++head) {
        store(sums + (head * kMaxHeadSize) + first + (i * Isa::kLanes), strip[i][head]);
      }
    }
  }
  if constexpr (kWidth > kKvBlockValues) {
    add_strips<Isa, Type, Heads, Vectors / 2>(rows, weights, sums, first);
  }
}

/// Groups of `Heads`, and then smaller ones, share the work of reading and widening the rows.
template <class Isa, KvType Type, std::size_t Heads = 4>
THINBIT_KERNEL void add_rows_of(const CachedRows& rows, std::size_t heads, const float* weights,
                                float* sums) {
  constexpr std::size_t kVectors = Heads == 4 && Isa::kLanes < 16 ? 2 : 4;  // as registers allow
  for (; heads >= Heads; heads -= Heads) {
    add_strips<Isa, Type, Heads, kVectors>(rows, weights, sums, 0);
    weights += Heads * kMaxHeadSize;
    sums += Heads * kMaxHeadSize;
  }
  if constexpr (Heads > 1) {
    if (heads > 0) add_rows_of<Isa, Type, Heads / 2>(rows, heads, weights, sums);
  }
}

template <class Isa>
void add_rows(const CachedRows& rows, std::size_t heads, const float* weights, float* sums) {
  switch (rows.type) {
    case KvType::kF16:
      return add_rows_of<Isa, KvType::kF16>(rows, heads, weights, sums);
    case KvType::kQ8:
      return add_rows_of<Isa, KvType::kQ8>(rows, heads, weights, sums);
    case KvType::kQ4:
      return add_rows_of<Isa, KvType::kQ4>(rows, heads, weights, sums);
  }
}

template <class Isa>
THINBIT_KERNEL float weigh(Head& scores, std::size_t count, float scale, float& best) {
  using Floats = typename Isa::Floats;
  const auto lanes = lane_numbers<Isa>();
  auto highest = broadcast<Floats>(best);
  for (std::size_t first = 0; first < count; first += Isa::kLanes) {
    const Floats score =
        lanes < static_cast<int>(count - first) ? load<Floats>(&scores[first]) : highest;
    highest = score > highest ? score : highest;
  }
  float top = highest[0];
  for (std::size_t lane = 1; lane < Isa::kLanes; ++lane)
    top = highest[lane] > top ? highest[lane] : top;
  best = top;

  Floats sums{};
  for (std::size_t first = 0; first < count; first += Isa::kLanes) {
    const auto score = load<Floats>(&scores[first]);
    // The second term is NaN for a score of minus infinity, which would otherwise go unnoticed.
    const Floats weight = exponential<Isa>((score - top) * scale) + (score * 0);
    store(&scores[first], weight);
    sums += lanes < static_cast<int>(count - first) ? weight : Floats{};
  }
  float sum = 0;
  for (std::size_t lane = 0; lane < Isa::kLanes; ++lane) sum += sums[lane];
  return sum;
}

}  // namespace thinbit::cpu
