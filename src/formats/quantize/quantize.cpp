#include "formats/quantize/quantize.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "formats/types/list.h"

namespace thinbit {
namespace {

using Values = std::span<const float>;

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

Half checked_scale(float scale) {
  const Half stored = to_half(scale);
  if (std::isinf(to_float(stored))) {
    fail("cannot quantise weights so large that their scale, {}, overflows fp16", scale);
  }
  return stored;
}

/// What takes weights to steps of `scale`.
float inverse_of(float scale) {
  const float inverse = 1 / scale;
  return std::isfinite(inverse) ? inverse : 0;
}

// Each encoder sets a block's codes and returns its scale.

/// For levels from -kLargest to kLargest.
template <int kLargest, int kZero>
Half encode_symmetric(Values values, std::uint8_t* codes) {
  const float scale = largest_magnitude(values) / kLargest;
  const float inverse = inverse_of(scale);
  for (const float value : values) {
    // Rounds halves away from zero, as std::round would at the price of a call.
    const float steps = value * inverse;
    const int level = static_cast<int>(2 * steps) - static_cast<int>(steps);
    *codes++ = static_cast<std::uint8_t>(level + kZero);
  }
  return checked_scale(scale);
}

Half encode_q4_0(Values values, std::uint8_t* codes) {
  // The first weight of the largest magnitude gets code 0, the far end of the range.
  const float extreme = *std::ranges::find(values, largest_magnitude(values),
                                           [](float value) { return std::abs(value); });
  const float inverse = inverse_of(extreme / -8);
  for (const float value : values) {
    *codes++ = static_cast<std::uint8_t>(std::min(15, static_cast<int>(value * inverse + 8.5F)));
  }
  return checked_scale(extreme / -8);
}

Half encode_signs(Values values, std::uint8_t* codes) {
  largest_magnitude(values);  // for its check
  float sum = 0;
  for (const float value : values) {
    sum += std::abs(value);
    *codes++ = value >= 0 ? 1 : 0;
  }
  return checked_scale(sum / static_cast<float>(values.size()));
}

void encode_blocks(const TensorType& type, Values values, std::byte* block) {
  const auto encode = type.layout.bits == 1   ? encode_signs
                      : type.layout.bits == 2 ? encode_symmetric<1, 1>
                      : type.layout.bits == 4 ? encode_q4_0
                                              : encode_symmetric<127, 128>;
  std::array<std::uint8_t, kMaxBlockWeights> codes{};
  for (std::size_t i = 0; i < values.size(); i += type.block_weights, block += type.block_bytes) {
    const Half scale = encode(values.subspan(i, type.block_weights), codes.data());
    type.write_block(codes.data(), scale, block);
  }
}

/// Rounds to nearest, ties to even.
BFloat16 to_bfloat16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return {static_cast<std::uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

template <auto kNarrow>
void narrow(const TensorType& type, Values values, std::byte* row) {
  if (const float largest = largest_magnitude(values); std::isinf(to_float(kNarrow(largest)))) {
    fail("a weight of magnitude {} is too large for {}", largest, type.name);
  }
  for (const float value : values) {
    const auto stored = kNarrow(value);
    std::memcpy(row, &stored, sizeof stored);
    row += sizeof stored;
  }
}

}  // namespace

const TensorType& quantizable_type(std::string_view name) {
  for (const TensorType* type : {&types::q8_0, &types::q4_0}) {
    if (type->is_called(name)) return *type;
  }
  fail("cannot quantise to '{}'; choose q8_0 or q4_0", name);
}

void quantize(const TensorType& type, std::span<const float> values, std::span<std::byte> row) {
  if (values.size() % type.block_weights != 0) {
    fail("cannot quantise a row of {} weights to {}, whose blocks hold {}", values.size(),
         type.name, type.block_weights);
  }
  if (row.size() != type.row_bytes(values.size())) {
    fail("{} weights of type {} do not take {} bytes", values.size(), type.name, row.size());
  }
  switch (type.layout.kind) {
    case CodeKind::kBits:
    case CodeKind::kBase3:
    case CodeKind::kTable:
    case CodeKind::kCodebook:
      if (type.write_block == nullptr) fail("weights cannot be written as {}", type.name);
      encode_blocks(type, values, row.data());
      break;
    case CodeKind::kHalf:
      narrow<to_half>(type, values, row.data());
      break;
    case CodeKind::kBFloat16:
      narrow<to_bfloat16>(type, values, row.data());
      break;
    case CodeKind::kFloat:
      largest_magnitude(values);  // for its check
      std::ranges::copy(std::as_bytes(values), row.begin());
      break;
  }
}

}  // namespace thinbit
