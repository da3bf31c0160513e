#include "formats/tensor_type.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>
#include <vector>

#include "formats/gguf/gguf.h"
#include "formats/quantize/quantize.h"
#include "formats/quantize/random_weights.h"
#include "support/expect_error.h"

namespace thinbit {
namespace {

/// Written by tests/oracles/formats.py.
constexpr const char* kOracle = "tests/formats/data/oracle.gguf";

std::vector<float> decode(const TensorType& type, std::span<const std::byte> bytes) {
  std::vector<float> values(bytes.size() / type.block_bytes * type.block_weights);
  dequantize(type, bytes, values);
  return values;
}

void expect_same_bits(std::span<const float> actual, std::span<const float> expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    ASSERT_EQ(std::bit_cast<std::uint32_t>(actual[i]), std::bit_cast<std::uint32_t>(expected[i]))
        << "weight " << i << " is " << actual[i] << ", not " << expected[i];
  }
}

TEST(TensorType, EveryTypeDecodesBitForBitAsItsOracleDoes) {
  const GgufFile oracle(kOracle);
  for (const TensorType* type : tensor_types()) {
    SCOPED_TRACE(type->name);
    const TensorInfo& decoded = oracle.tensors().get(std::string(type->name) + ".decoded");
    std::vector<float> expected(decoded.rows() * decoded.columns());
    std::memcpy(expected.data(), decoded.bytes.data(), decoded.bytes.size());

    if (const TensorInfo* tensor = oracle.tensors().find(type->name)) {
      EXPECT_EQ(tensor->type, type);
      EXPECT_EQ(tensor->shape, decoded.shape);
      expect_same_bits(tensor->to_floats(), expected);
    } else {
      ASSERT_TRUE(oracle.metadata().contains(type->name));
      expect_same_bits(decode(*type, oracle.metadata().entry(type->name)->bytes), expected);
    }
  }
}

TEST(TensorType, Base3BytesHoldTheirMostSignificantDigitFirst) {
  std::vector<std::byte> block(28, std::byte{0x80});  // 11111
  block[1] = std::byte{0xcd};                         // 21012
  block[17] = std::byte{0xff};                        // 22222
  block[24] = std::byte{0x7f};                        // 1111
  block[25] = std::byte{0xfd};                        // 2222
  block[26] = std::byte{0x00};
  block[27] = std::byte{0x3c};  // a scale of one
  std::vector<float> expected(128);
  for (const std::size_t i : {1, 65, 81, 89, 97, 105, 113, 121, 123, 125, 127}) expected[i] = 1;
  expected[33] = -1;
  EXPECT_EQ(decode(gguf_tensor_type(143), block), expected);
}

TEST(TensorType, LongUnalignedRowsDecodeAsTheirBlocksDoOneByOne) {
  for (const TensorType* type : tensor_types()) {
    SCOPED_TRACE(type->name);
    std::vector<std::byte> bytes = random_matrix_bytes(*type, 77, type->block_weights, 1);
    std::vector<float> expected;
    for (std::size_t i = 0; i < bytes.size(); i += type->block_bytes) {
      const auto block = decode(*type, std::span(bytes).subspan(i, type->block_bytes));
      expected.insert(expected.end(), block.begin(), block.end());
    }
    bytes.insert(bytes.begin(), std::byte{0});
    expect_same_bits(decode(*type, std::span(bytes).subspan(1)), expected);
  }
}

TEST(TensorType, PartialSliceIsFilledWithZerosAndNothingPastItIsWritten) {
  for (const TensorType* type : tensor_types()) {
    if (!type->layout.is_integer() || type->block_weights >= kSliceWeights) continue;
    SCOPED_TRACE(type->name);
    std::array<Slice, 3> slices{};
    std::memset(slices.data(), 0xff, sizeof slices);
    type->read_slices(random_matrix_bytes(*type, 1, kSliceWeights + type->block_weights, 2),
                      slices.data());
    const Slice& last = slices[1];
    EXPECT_EQ(*std::max_element(last.codes.begin() + type->block_weights, last.codes.end()), 0);
    for (std::size_t group = 1; group < kSliceWeights / type->block_weights; ++group) {
      EXPECT_EQ(last.scales[group].bits, 0);
      EXPECT_TRUE(!type->layout.has_minimum || last.minima[group].bits == 0);
    }
    EXPECT_EQ(std::ranges::min(slices[2].codes), 0xff);
  }
}

TEST(TensorType, IsFoundByNameInEitherCaseAndById) {
  EXPECT_EQ(tensor_type("Q4_K").name, "q4_k");
  EXPECT_EQ(gguf_tensor_type(41).name, "q1_0");
  EXPECT_EQ(gguf_tensor_type(42).name, "q2_0");
  EXPECT_EQ(gguf_tensor_type(142).name, "pq2_0");
  EXPECT_ERROR(tensor_type("q9"), "'q9'", "q8_0");
}

TEST(RandomWeights, AreCentredAndOfTheStatedSize) {
  for (const TensorType* type : tensor_types()) {
    SCOPED_TRACE(type->name);
    constexpr std::size_t kRows = 16;
    constexpr std::size_t kColumns = 4096;
    double sum = 0;
    double squares = 0;
    for (const float value : decode(*type, random_matrix_bytes(*type, kRows, kColumns, 3))) {
      sum += value;
      squares += value * value;
    }
    EXPECT_NEAR(std::sqrt(squares / kRows), 1, 0.15);
    EXPECT_NEAR(sum / kRows / std::sqrt(kColumns), 0, 0.05);
  }
}

TEST(RandomWeights, UseEveryCodeOfTheLayoutAndNoOther) {
  for (const TensorType* type : tensor_types()) {
    if (!type->layout.is_integer() || type->layout.kind == CodeKind::kCodebook) continue;
    std::vector<Slice> slices(64);
    type->read_slices(random_matrix_bytes(*type, 1, slices.size() * kSliceWeights, 4),
                      slices.data());
    std::array<bool, 256> seen{};
    for (const Slice& slice : slices) {
      for (const std::uint8_t code : slice.codes) seen[code] = true;
    }
    const std::size_t codes = type->only_ternary ? 3 : 1U << type->layout.bits;
    for (std::size_t code = 0; code < seen.size(); ++code) {
      EXPECT_EQ(seen[code], code < codes) << type->name << " code " << code;
    }
  }
}

TEST(RandomWeights, DependOnTheSeedAlone) {
  const TensorType& type = tensor_type("q4_k");
  EXPECT_TRUE(random_matrix_bytes(type, 2, 256, 5) == random_matrix_bytes(type, 2, 256, 5));
  EXPECT_FALSE(random_matrix_bytes(type, 2, 256, 5) == random_matrix_bytes(type, 2, 256, 6));
  EXPECT_ERROR(random_matrix_bytes(type, 2, 128, 5), "128 columns", "q4_k");
}

TEST(Quantize, WritesTheBytesThatTheGgufPackageDoes) {
  const GgufFile oracle(kOracle);
  for (const std::string name :
       {"plain.q8_0", "plain.q4_0", "plain.bf16", "ternary.tq1_0", "ternary.tq2_0"}) {
    const std::vector<float> values =
        oracle.tensors().get(name.substr(0, name.find('.'))).to_floats();
    const TensorType& type = *oracle.tensors().get(name).type;
    std::vector<std::byte> bytes(type.row_bytes(values.size()));
    quantize(type, values, bytes);
    const auto expected = oracle.tensors().get(name).bytes;
    ASSERT_EQ(bytes.size(), expected.size());
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      ASSERT_EQ(bytes[i], expected[i]) << name << " block " << i / type.block_bytes;
    }
  }
}

TEST(Quantize, KeepsWeightsThatAreTrulyTernaryOrBinary) {
  for (const char* name : {"q1_0", "q2_0", "pq2_0", "ptq1_0", "tq1_0", "tq2_0"}) {
    const TensorType& type = tensor_type(name);
    const TensorType& source = type.layout.bits == 1 ? type : tensor_type("tq1_0");
    const std::vector<float> values = decode(source, random_matrix_bytes(source, 1, 2048, 7));
    std::vector<std::byte> bytes(type.row_bytes(values.size()));
    quantize(type, values, bytes);
    EXPECT_EQ(decode(type, bytes), values) << name;
  }
}

TEST(Quantize, RefusesWhatItCannotRepresent) {
  EXPECT_ERROR(quantizable_type("q4_k"), "'q4_k'", "q8_0 or q4_0");
  for (const char* name : {"Q8_0", "Q4_0"}) {
    const TensorType& type = quantizable_type(name);
    std::vector<float> values(32);
    std::vector<std::byte> bytes(type.block_bytes);
    EXPECT_ERROR(quantize(type, std::span(values).first(31), bytes), "31 weights");
    values[9] = std::numeric_limits<float>::quiet_NaN();
    EXPECT_ERROR(quantize(type, values, bytes), "NaN");
    values[9] = 1e8F;
    EXPECT_ERROR(quantize(type, values, bytes), "overflows fp16");
    values[9] = 1e-42F;
    quantize(type, values, bytes);
    EXPECT_EQ(decode(type, bytes), std::vector<float>(32));
  }
}

}  // namespace
}  // namespace thinbit
