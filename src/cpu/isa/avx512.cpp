// Ice Lake, Cascade Lake, Zen 4 and later.

#include "cpu/kernels.h"

#ifdef __x86_64__

// fmt's pragmas leave __OPTIMIZE__ defined in a header that GCC 12 precompiles at -O0. The gather
// would then be a function, whose scale is a constant only to the optimiser.
#ifdef __NO_INLINE__
#undef __OPTIMIZE__
#endif
#include <immintrin.h>

#define THINBIT_TARGET [[gnu::target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma")]]
#include "cpu/kernels/table.h"

namespace thinbit::cpu {
namespace {

// The unmasked forms of some intrinsics make GCC 12 warn of an uninitialised value.
constexpr __mmask16 kAll = 0xffff;

struct Avx512 {
  using Floats [[gnu::vector_size(64)]] = float;
  using Ints [[gnu::vector_size(64)]] = std::int32_t;
  using Words [[gnu::vector_size(64)]] = std::uint32_t;
  static constexpr std::string_view kName = "AVX512";
  static constexpr std::size_t kLanes = 16;
  static constexpr bool kSignedBytes = false;
  static constexpr bool kPairSums = false;

  THINBIT_INLINE static Ints widen(const std::int8_t* values) {
    return Ints(_mm512_maskz_cvtepi8_epi32(kAll, load<__m128i>(values)));
  }
  THINBIT_INLINE static Ints widen(const std::uint8_t* values) {
    return Ints(_mm512_maskz_cvtepu8_epi32(kAll, load<__m128i>(values)));
  }
  THINBIT_INLINE static Ints widen(const std::uint16_t* values) {
    return Ints(_mm512_maskz_cvtepu16_epi32(kAll, load<__m256i>(values)));
  }
  THINBIT_INLINE static Floats widen(const Half* values) {
    return _mm512_maskz_cvtph_ps(kAll, load<__m256i>(values));
  }
  THINBIT_INLINE static Floats fma(Floats a, Floats b, Floats c) {
    return _mm512_fmadd_ps(a, b, c);
  }
  THINBIT_INLINE static Ints look_up(const std::uint8_t* table, Ints indices) {
    const __m512i tables = _mm512_maskz_broadcast_i32x4(kAll, load<__m128i>(table));
    return Ints(_mm512_shuffle_epi8(tables, __m512i(indices)));
  }
  THINBIT_INLINE static Ints gather(const std::uint32_t* table, Ints indices) {
    return Ints(_mm512_mask_i32gather_epi32(__m512i{}, kAll, __m512i(indices), table, 4));
  }
  template <int Bits>
  THINBIT_INLINE static Ints dot(Ints sums, Ints codes, Ints four) {
    return Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(codes), __m512i(four)));
  }
};

}  // namespace

const Kernels* avx512_kernels() {
  const bool usable = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
  return usable ? &kKernels<Avx512> : nullptr;
}

}  // namespace thinbit::cpu

#else

const thinbit::cpu::Kernels* thinbit::cpu::avx512_kernels() { return nullptr; }

#endif
