// Every entry of every grid and table, and every scale code, against the `gguf` package.

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>
#include <set>
#include <vector>

#include "formats/gguf/gguf.h"
#include "formats/tensor_type.h"

namespace thinbit {
namespace {

// tests/oracles/formats.py makes the same blocks, and keeps only a hash of their values.
constexpr std::size_t kSweepWeights = 1 << 18;

std::vector<std::byte> sweep_blocks(const TensorType& type) {
  std::vector<std::byte> bytes(type.row_bytes(kSweepWeights));
  std::mt19937 random(1);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

/// FNV-1a over the floats' bits, with zero for a NaN.
std::uint64_t hash_of_values(const TensorType& type, std::span<const std::byte> blocks) {
  std::vector<float> values(kSweepWeights);
  dequantize(type, blocks, values);
  std::uint64_t hash = 0xcbf29ce484222325U;
  for (const float value : values) {
    hash = (hash ^ (std::isnan(value) ? 0 : std::bit_cast<std::uint32_t>(value))) * 0x100000001b3U;
  }
  return hash;
}

void expect_every_code(const TensorType& type, std::span<const std::byte> blocks) {
  const Layout& layout = type.layout;
  std::vector<Slice> slices(kSweepWeights / kSliceWeights);
  type.read_slices(blocks, slices.data());
  std::set<int> codes;
  std::set<int> sub_scales;
  for (const Slice& slice : slices) {
    if (layout.has_half_scales() && !std::isnormal(to_float(slice.scales[0]))) continue;
    if (layout.kind == CodeKind::kCodebook) {
      codes.insert(slice.entries.begin(),
                   slice.entries.begin() + kSliceWeights / entry_weights(layout.codebook));
    } else {
      codes.insert(slice.codes.begin(), slice.codes.end());
    }
    sub_scales.insert(slice.sub_scales.begin(),
                      slice.sub_scales.begin() + kSliceWeights / layout.group);
  }
  EXPECT_EQ(codes.size(), 1U << layout.bits);
  EXPECT_EQ(sub_scales.size(), layout.scales == ScaleKind::kE4M3 ? 128U : 1U << layout.sub_bits);
}

TEST(TableTypes, EveryEntryAndScaleCodeDecodesAsInTheGgufPackage) {
  const GgufFile oracle("tests/formats/data/oracle.gguf");
  for (const TensorType* type : tensor_types()) {
    if (type->layout.kind != CodeKind::kCodebook && type->layout.has_half_scales()) continue;
    SCOPED_TRACE(type->name);
    const std::vector<std::byte> blocks = sweep_blocks(*type);
    expect_every_code(*type, blocks);
    EXPECT_EQ(hash_of_values(*type, blocks),
              oracle.metadata().get<std::uint64_t>(std::string(type->name) + ".sweep"));
  }
}

template <Layout L>
void expect_words_match_weights() {
  constexpr std::size_t kEntryWords = entry_weights(L.codebook) / 4;
  Slice slice{.scales = {to_half(1 << L.odd_shift)}};
  slice.signs[1] = 0xff;
  std::vector<float> weights(L.group);
  for (std::size_t entry = 0; entry < 1U << L.bits; ++entry) {
    slice.entries.fill(entry);
    dequantize(L, slice, weights);
    for (std::size_t i = 0; i < 4 * kEntryWords; ++i) {
      const std::uint32_t word = kCodebookWords<L.codebook>[(entry * kEntryWords) + (i / 4)];
      ASSERT_EQ(weights[i] + L.zero, word >> (i % 4 * 8) & 0xff) << entry;
      ASSERT_EQ(weights[8 + i] + L.zero, flipped(L.codebook, word) >> (i % 4 * 8) & 0xff) << entry;
    }
  }
}

TEST(TableTypes, ACodebooksWordsHoldItsWeightsPlusTheZero) {
  for (const TensorType* type : tensor_types()) {
    SCOPED_TRACE(type->name);
    with_layout(type->layout, []<Layout L>(const char*) {
      if constexpr (L.kind == CodeKind::kCodebook) expect_words_match_weights<L>();
    });
  }
}

TEST(TableTypes, AnMxfp4ByteHoldsWeightsSixteenApart) {
  std::vector<std::byte> block(17);
  block[0] = std::byte{127};   // a scale of one
  block[2] = std::byte{0xf1};  // 0.5 in the low half and -6 in the high half
  std::vector<float> expected(32);
  expected[1] = 0.5F;
  expected[17] = -6;
  std::vector<float> values(32);
  dequantize(tensor_type("mxfp4"), block, values);
  EXPECT_EQ(values, expected);
}

TEST(TableTypes, AZeroedSliceHoldsZeroWeightsInEveryLayout) {
  for (const TensorType* type : tensor_types()) {
    if (!type->layout.is_integer()) continue;
    std::vector<float> values(kSliceWeights, 1);
    dequantize(type->layout, Slice{}, values);
    EXPECT_EQ(values, std::vector<float>(kSliceWeights)) << type->name;
  }
}

}  // namespace
}  // namespace thinbit
