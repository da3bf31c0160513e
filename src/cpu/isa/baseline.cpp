// Any processor: the compiler makes what it can of 16-byte vectors, with no intrinsics.

#include "cpu/kernels/table.h"

namespace thinbit::cpu {
namespace {

struct Baseline {
  using Floats [[gnu::vector_size(16)]] = float;
  using Ints [[gnu::vector_size(16)]] = std::int32_t;
  using Words [[gnu::vector_size(16)]] = std::uint32_t;
  using Shorts [[gnu::vector_size(16)]] = std::int16_t;
  static constexpr std::string_view kName = "baseline";
  static constexpr std::size_t kLanes = 4;
  static constexpr bool kSignedBytes = true;
  static constexpr bool kPairSums = true;

  template <class T>
  static Ints widen(const T* values) {
    const auto [a, b, c, d] = load<std::array<T, kLanes>>(values);
    return Ints{a, b, c, d};
  }
  static Floats widen(const Half* values) {
    const Ints bits = widen(&values->bits);
    const Ints magnitude = bits & 0x7fff;
    const Ints bias = magnitude >= 0x7c00 ? broadcast<Ints>(224 << 23) : broadcast<Ints>(112 << 23);
    const auto subnormal = Ints(to_floats<Baseline>(magnitude) * 0x1p-24F);
    return Floats((magnitude < 0x400 ? subnormal : (magnitude << 13) + bias) |
                  ((bits >> 15) << 31));
  }
  static Floats fma(Floats a, Floats b, Floats c) { return (a * b) + c; }
  [[gnu::noinline]] static Ints look_up(const std::uint8_t* table, Ints indices) {
    // Words are put together in registers: a vector's load would wait for sixteen stores of bytes.
    const auto bytes = load<std::array<std::uint8_t, sizeof indices>>(&indices);
    const auto word = [&](std::size_t at) {
      return table[bytes[at]] | table[bytes[at + 1]] << 8 | table[bytes[at + 2]] << 16 |
             table[bytes[at + 3]] << 24;
    };
    return Ints{word(0), word(4), word(8), word(12)};
  }
  static Ints gather(const std::uint32_t* table, Ints indices) {
    return gather_four<Ints>(table, indices);
  }
  template <int Bits>
  static Ints dot(Ints sums, Ints codes, Ints four) {
    const Shorts even = ((Shorts(codes) << 8) >> 8) * ((Shorts(four) << 8) >> 8);
    const Shorts odd = (Shorts(codes) >> 8) * (Shorts(four) >> 8);
    return Ints(Shorts(sums) + even + odd);
  }
  static Ints add_pairs(Ints pairs) { return ((pairs << 16) >> 16) + (pairs >> 16); }
};

}  // namespace

const Kernels* baseline_kernels() { return &kKernels<Baseline>; }

}  // namespace thinbit::cpu
