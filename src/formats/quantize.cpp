#include "formats/quantize.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cmath>
#include <cstring>
#include <string>

#include "base/error.h"
#include "formats/types/list.h"

namespace thinbit {
namespace {

constexpr std::size_t kBlockWeights = 32;
using Values = std::span<const float, kBlockWeights>;

float largest_magnitude(Values values) {
  // Magnitudes order as their bits do, with NaN on top, and integer comparisons vectorise.
  std::int32_t largest = 0;
  for (const float value : values) {
    largest = std::max(largest, std::bit_cast<std::int32_t>(value) & 0x7fffffff);
  }
  const auto magnitude = std::bit_cast<float>(largest);
  if (!std::isfinite(magnitude)) fail("cannot quantise a weight that is NaN or infinite");
  return magnitude;
}

/// Stores the scale at the start of `block`, and returns what takes weights to steps of it.
float store_scale(float scale, std::byte* block) {
  const Half stored = to_half(scale);
  if (std::isinf(to_float(stored))) {
    fail("cannot quantise weights so large that their scale, {}, overflows fp16", scale);
  }
  std::memcpy(block, &stored, sizeof stored);
  const float inverse = 1 / scale;
  return std::isfinite(inverse) ? inverse : 0;
}

void encode_q8_0(Values values, std::byte* block) {
  const float inverse = store_scale(largest_magnitude(values) / 127, block);
  std::array<std::int8_t, kBlockWeights> codes{};
  for (std::size_t i = 0; i < kBlockWeights; ++i) {
    // Rounds halves away from zero, as std::round would at the price of a call.
    const float steps = values[i] * inverse;
    codes[i] = static_cast<std::int8_t>(static_cast<int>(2 * steps) - static_cast<int>(steps));
  }
  std::memcpy(block + sizeof(Half), codes.data(), codes.size());
}

void encode_q4_0(Values values, std::byte* block) {
  // The first weight of the largest magnitude gets code 0, the end of the range that reaches
  // further.
  const float extreme = *std::ranges::find(values, largest_magnitude(values),
                                           [](float value) { return std::abs(value); });
  const float inverse = store_scale(extreme / -8, block);
  const auto code = [&](std::size_t i) {
    return std::min(15, static_cast<int>(values[i] * inverse + 8.5F));
  };
  std::array<std::uint8_t, kBlockWeights / 2> nibbles{};
  for (std::size_t i = 0; i < nibbles.size(); ++i) {
    nibbles[i] = static_cast<std::uint8_t>(code(i) | code(i + nibbles.size()) << 4);
  }
  std::memcpy(block + sizeof(Half), nibbles.data(), nibbles.size());
}

struct Encoder {
  const TensorType* type;
  void (*encode)(Values values, std::byte* block);
};

constexpr std::array kEncoders{Encoder{&types::q8_0, encode_q8_0},
                               Encoder{&types::q4_0, encode_q4_0}};

const Encoder& find_encoder(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const Encoder& encoder : kEncoders) {
    if (std::ranges::equal(encoder.type->name, name, {}, lower, lower)) return encoder;
  }
  std::string names;
  for (const Encoder& encoder : kEncoders) {
    names.append(names.empty() ? "" : " or ").append(encoder.type->name);
  }
  fail("cannot quantise to '{}'; choose {}", name, names);
}

}  // namespace

const TensorType& quantizable_type(std::string_view name) { return *find_encoder(name).type; }

void quantize(const TensorType& type, std::span<const float> values, std::span<std::byte> row) {
  const Encoder& encoder = find_encoder(type.name);
  if (values.size() % kBlockWeights != 0) {
    fail("cannot quantise a row of {} weights to {}, whose blocks hold {}", values.size(),
         type.name, kBlockWeights);
  }
  if (row.size() != type.row_bytes(values.size())) {
    fail("{} weights of type {} do not take {} bytes", values.size(), type.name, row.size());
  }
  for (std::size_t i = 0; i < values.size() / kBlockWeights; ++i) {
    encoder.encode(values.subspan(i * kBlockWeights).first<kBlockWeights>(),
                   &row[i * type.block_bytes]);
  }
}

}  // namespace thinbit
