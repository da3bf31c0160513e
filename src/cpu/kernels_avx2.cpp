// This file is compiled for baseline x86-64, like every other. Only the functions marked
// THINBIT_AVX2 use more, and they are all local, so the linker cannot pick their code for anything
// shared.

#include "cpu/kernels.h"

#ifdef __x86_64__

#include <cpuid.h>
#include <immintrin.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#define THINBIT_AVX2 [[gnu::target("avx2,fma,f16c")]]
#define THINBIT_AVX2_INLINE [[gnu::target("avx2,fma,f16c"), gnu::always_inline]] inline

namespace thinbit::cpu {
namespace {

// __m256 and __m256i without the attributes that a template argument cannot carry.
using Floats [[gnu::vector_size(32)]] = float;
using Integers [[gnu::vector_size(32)]] = long long;

template <class Vector>
THINBIT_AVX2_INLINE Vector load(const void* source) {
  Vector vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

THINBIT_AVX2_INLINE Floats load_floats(const float* values) { return _mm256_loadu_ps(values); }

THINBIT_AVX2_INLINE Floats load_floats(const Half* values) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(values)));
}

THINBIT_AVX2_INLINE Floats load_floats(const BFloat16* values) {
  return _mm256_castsi256_ps(_mm256_slli_epi32(
      _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(values))), 16));
}

THINBIT_AVX2_INLINE Floats load_floats(const std::int8_t* values) {
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(values)));
}

THINBIT_AVX2_INLINE Floats load_floats(const std::uint8_t* values) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(values)));
}

/// One plane's bits of a quad, in their place within the codes.
template <Plane P>
THINBIT_AVX2_INLINE Integers unpack_plane(const QuadBytes* vectors, std::size_t quad) {
  const auto packed = load<Integers>(&vectors[P.vector(quad)]);
  const int shift = P.shift(quad) - static_cast<int>(P.first_bit);
  const Integers moved =
      shift >= 0 ? _mm256_srli_epi16(packed, shift) : _mm256_slli_epi16(packed, -shift);
  return moved & _mm256_set1_epi32(static_cast<int>(P.lane_mask() << P.first_bit));
}

template <Layout L>
constexpr int kUnpackedBits = L.table ? 8 : L.bits;

/// The codes of a quad: unsigned, except that 8-bit ones have their zero taken off.
template <Layout L>
THINBIT_AVX2_INLINE Integers unpack(const CodeBlock<L.bits>& block, std::size_t quad) {
  using Block = CodeBlock<L.bits>;
  Integers codes = unpack_plane<Block::kLow>(block.vectors.data(), quad);
  if constexpr (Block::kHigh.width > 0) {
    codes |= unpack_plane<Block::kHigh>(block.vectors.data(), quad);
  }
  const Integers zero = _mm256_set1_epi8(-128);
  if constexpr (L.table) {
    const Integers table = _mm256_broadcastsi128_si256(load<__m128i>(kCodeTable.data()));
    return _mm256_shuffle_epi8(table ^ zero, codes);
  }
  return L.bits == 8 ? codes ^ zero : codes;
}

/// Each row's dot product of unpacked codes and activations.
template <int Bits, std::size_t Quads>
THINBIT_AVX2_INLINE Floats dot(const Integers* codes, const std::int8_t* input) {
  // maddubs leaves sums of two products in 16 bits. Add as many of those as cannot overflow.
  constexpr std::size_t kLargestPair = std::size_t{2} * 127 * std::min((1 << Bits) - 1, 128);
  constexpr std::size_t kNarrowQuads = std::min(Quads, 32767 / kLargestPair);
  static_assert(Quads % kNarrowQuads == 0);

  Integers wide{};
  Integers narrow{};
#pragma GCC unroll 8
  for (std::size_t quad = 0; quad < Quads; ++quad) {
    const Integers four = _mm256_set1_epi32(load<std::int32_t>(input + (quad * kQuadColumns)));
    // Unsigned 8-bit codes would saturate even one pair, so their signs move to the activations.
    const Integers pairs = Bits == 8 ? _mm256_maddubs_epi16(_mm256_abs_epi8(codes[quad]),
                                                            _mm256_sign_epi8(four, codes[quad]))
                                     : _mm256_maddubs_epi16(codes[quad], four);
    narrow = _mm256_add_epi16(narrow, pairs);
    if ((quad + 1) % kNarrowQuads == 0) {
      wide = _mm256_add_epi32(wide, _mm256_madd_epi16(narrow, _mm256_set1_epi16(1)));
      narrow = Integers{};
    }
  }
  return _mm256_cvtepi32_ps(wide);
}

/// Unpacks one run of weights into registers, and uses it for every token.
template <Layout L>
THINBIT_AVX2_INLINE void add_run(const TileSlice<L>& slice, std::size_t block, std::size_t run,
                                 std::span<const QuantizedBlock> tokens, Floats* sums) {
  constexpr int kBits = kUnpackedBits<L>;
  static_assert(kBits < 8 || (L.zero == 128 && L.stride == 1));
  constexpr std::size_t kColumns = TileSlice<L>::kRunColumns;
  constexpr std::size_t kQuads = kColumns / kQuadColumns;
  constexpr std::size_t kScaleQuads = L.activation_block() / kQuadColumns;
  constexpr float kZero = kBits == 8 ? 0 : static_cast<float>(L.zero) / L.stride;

  std::array<Integers, kQuads> codes;
#pragma GCC unroll 8
  for (std::size_t quad = 0; quad < kQuads; ++quad) {
    codes[quad] = unpack<L>(slice.blocks[block], (run * kQuads) + quad);
  }

  const std::size_t group = TileSlice<L>::group_of(block, run);
  const std::size_t outer = L.two_level ? 0 : group;
  Floats scale = load_floats(slice.scales[outer].data()) * static_cast<float>(L.stride);
  if constexpr (L.two_level) scale *= load_floats(slice.sub_scales[group].data());
  [[maybe_unused]] Floats minimum{};
  if constexpr (L.has_minimum) {
    minimum = load_floats(slice.minima[outer].data());
    if constexpr (L.two_level) minimum *= load_floats(slice.sub_minima[group].data());
  }

  for (const QuantizedBlock& input : tokens) {
    const Floats input_sum = _mm256_set1_ps(input.run_sum<kColumns>(run));
    Floats product =
        dot<kBits, kScaleQuads>(codes.data(), &input.codes[run * kColumns]) * input.scales[run];
    if constexpr (kScaleQuads < kQuads) {
      product =
          _mm256_fmadd_ps(dot<kBits, kScaleQuads>(&codes[kScaleQuads], &input.codes[kHalfBlock]),
                          _mm256_set1_ps(input.scales[1]), product);
    }
    if constexpr (kZero != 0) product = _mm256_fnmadd_ps(_mm256_set1_ps(kZero), input_sum, product);
    if constexpr (L.has_minimum) {
      *sums += _mm256_fmadd_ps(product, scale, minimum * input_sum);
    } else {
      *sums = _mm256_fmadd_ps(product, scale, *sums);
    }
    ++sums;
  }
}

template <Layout L>
THINBIT_AVX2_INLINE void add_tile(const void* tile, const Activations& input, std::size_t tokens,
                                  Floats* sums)
  requires(L.is_integer())
{
  constexpr std::size_t kCacheLine = 64;
  constexpr std::size_t kPrefetchBytes = 2048;
  const auto* slice = static_cast<const TileSlice<L>*>(tile);
  const QuantizedBlock* blocks = input.quantized_for(L);
  for (std::size_t column = 0; column < input.columns; column += kSliceWeights, ++slice) {
    for (std::size_t line = 0; line < sizeof *slice; line += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const char*>(slice) + kPrefetchBytes + line);
    }
#pragma GCC unroll 1
    for (std::size_t block = 0; block < kSliceBlocks; ++block, blocks += tokens) {
#pragma GCC unroll 2
      for (std::size_t run = 0; run < TileSlice<L>::kBlockRuns; ++run) {
        add_run<L>(*slice, block, run, {blocks, tokens}, sums);
      }
    }
  }
}

template <Layout L>
THINBIT_AVX2_INLINE void add_tile(const void* tile, const Activations& input, std::size_t tokens,
                                  Floats* sums)
  requires(!L.is_integer())
{
  constexpr std::size_t kStep = 8;  // columns held in registers
  const auto* columns = static_cast<const TileColumn<L>*>(tile);
  for (std::size_t first = 0; first < input.columns; first += kStep) {
    std::array<Floats, kStep> weights;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < kStep; ++i) weights[i] = load_floats(columns[first + i].data());

    const FloatBlock* blocks = input.floats + (first / kBlockColumns * tokens);
    for (std::size_t token = 0; token < tokens; ++token) {
      const float* values = &blocks[token][first % kBlockColumns];
      Floats product{};
#pragma GCC unroll 8
      for (std::size_t i = 0; i < kStep; ++i) {
        product = _mm256_fmadd_ps(weights[i], _mm256_set1_ps(values[i]), product);
      }
      sums[token] += product;
    }
  }
}

template <Layout L>
THINBIT_AVX2 void multiply(const void* tile, const Activations& input, PerRow<float>* sums) {
  if (input.tokens == 1) {
    Floats sum{};  // stays in a register
    add_tile<L>(tile, input, 1, &sum);
    _mm256_storeu_ps(sums->data(), sum);
    return;
  }
  std::array<Floats, kMaxTokens> totals;
  std::memset(totals.data(), 0, input.tokens * sizeof(Floats));
  add_tile<L>(tile, input, input.tokens, totals.data());
  std::memcpy(sums, totals.data(), input.tokens * sizeof(Floats));
}

MultiplyTile multiply_for(const Layout& layout) {
  MultiplyTile kernel = nullptr;
  with_layout(layout, [&]<Layout L>(const char*) { kernel = multiply<L>; });
  return kernel;
}

/// Eight cached values or codes, from a multiple of 8 on.
template <KvType Type>
THINBIT_AVX2_INLINE Floats load_cached(const std::byte* rows, std::size_t first) {
  if constexpr (Type == KvType::kF16) {
    return load_floats(reinterpret_cast<const Half*>(rows) + first);
  } else if constexpr (Type == KvType::kQ8) {
    return load_floats(reinterpret_cast<const std::int8_t*>(rows) + first);
  } else {
    const Integers all = _mm256_set1_epi32(load<std::int32_t>(rows + (first / 2)));
    const Integers on_top = _mm256_sllv_epi32(all, _mm256_setr_epi32(28, 24, 20, 16, 12, 8, 4, 0));
    return _mm256_cvtepi32_ps(_mm256_srai_epi32(on_top, 28));
  }
}

/// add_rows for the columns from `first` on, in strips of `Vectors` registers and then narrower
/// ones.
template <KvType Type, std::size_t Vectors>
THINBIT_AVX2_INLINE void add_strips(std::span<const float> weights, const std::byte* rows,
                                    std::span<float> sums, std::size_t first) {
  for (; first + (Vectors * kVectorFloats) <= sums.size(); first += Vectors * kVectorFloats) {
    std::array<Floats, Vectors> strip;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Vectors; ++i) {
      strip[i] = load_floats(&sums[first + (i * kVectorFloats)]);
    }
    for (std::size_t row = 0; row < weights.size(); ++row) {
      const std::byte* codes = rows + (((row * sums.size()) + first) / 8 * code_bits(Type));
#pragma GCC unroll 8
      for (std::size_t i = 0; i < Vectors; ++i) {
        strip[i] = _mm256_fmadd_ps(_mm256_set1_ps(weights[row]),
                                   load_cached<Type>(codes, i * kVectorFloats), strip[i]);
      }
    }
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Vectors; ++i) {
      _mm256_storeu_ps(&sums[first + (i * kVectorFloats)], strip[i]);
    }
  }
  if constexpr (Vectors > 1) add_strips<Type, Vectors / 2>(weights, rows, sums, first);
}

THINBIT_AVX2 void add_rows(std::span<const float> weights, KvType type, const std::byte* rows,
                           std::span<float> sums) {
  switch (type) {
    case KvType::kF16:
      add_strips<KvType::kF16, 8>(weights, rows, sums, 0);
      break;
    case KvType::kQ8:
      add_strips<KvType::kQ8, 8>(weights, rows, sums, 0);
      break;
    case KvType::kQ4:
      add_strips<KvType::kQ4, 8>(weights, rows, sums, 0);
      break;
  }
}

THINBIT_AVX2 void delta_rule(const DeltaToken& token, float* state, float* output) {
  apply_delta_rule(token, state, output);
}

/// Not every compiler's __builtin_cpu_supports knows F16C.
bool has_f16c() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}

}  // namespace

const Kernels* avx2_kernels() {
  static constexpr Kernels kKernels{"AVX2", multiply_for, add_rows, delta_rule};
  const bool usable = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c();
  return usable ? &kKernels : nullptr;
}

}  // namespace thinbit::cpu

#else

const thinbit::cpu::Kernels* thinbit::cpu::avx2_kernels() { return nullptr; }

#endif
