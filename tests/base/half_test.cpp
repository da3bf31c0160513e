#include "base/half.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace thinbit {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr std::uint16_t kHalfInfinity = 0x7c00;
constexpr std::uint16_t kSign = 0x8000;

/// A positive half by the definition in IEEE 754, which makes 65,536 of the bits of infinity.
float by_definition(int bits) {
  const int exponent = bits >> 10;
  const auto fraction = static_cast<float>(bits & 0x3ff);
  return exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
}

TEST(Half, EveryFiniteValueConvertsExactlyBothWays) {
  for (std::uint16_t bits = 0; bits < kHalfInfinity; ++bits) {
    const float value = by_definition(bits);
    const auto negative = static_cast<std::uint16_t>(bits | kSign);
    ASSERT_EQ(to_float(Half{bits}), value) << bits;
    ASSERT_EQ(to_float(Half{negative}), -value) << bits;
    ASSERT_EQ(to_half(value).bits, bits);
    ASSERT_EQ(to_half(-value).bits, negative);
  }
  EXPECT_TRUE(std::signbit(to_float(Half{kSign})));
}

TEST(Half, RoundsToNearestAndTiesToEvenUpToInfinity) {
  for (int below = 0; below < kHalfInfinity; ++below) {
    const float middle = (by_definition(below) + by_definition(below + 1)) / 2;
    ASSERT_EQ(to_half(std::nextafter(middle, 0.0F)).bits, below);
    ASSERT_EQ(to_half(middle).bits, below + (below % 2));
    ASSERT_EQ(to_half(std::nextafter(middle, kInfinity)).bits, below + 1);
  }
}

TEST(Half, KeepsInfinityAndNan) {
  EXPECT_EQ(to_float(to_half(kInfinity)), kInfinity);
  EXPECT_EQ(to_float(to_half(-1e30F)), -kInfinity);
  EXPECT_TRUE(std::isnan(to_float(Half{0x7c01})));
  // A NaN whose payload lies wholly in the bits that are dropped.
  EXPECT_TRUE(std::isnan(to_float(to_half(std::bit_cast<float>(0x7f800001U)))));
}

TEST(BFloat16, IsTheUpperHalfOfAFloat) {
  EXPECT_EQ(to_float(BFloat16{0x3f80}), 1.0F);
  EXPECT_EQ(to_float(BFloat16{0xc049}), -3.140625F);
  EXPECT_EQ(to_float(BFloat16{0x7f80}), kInfinity);
}

}  // namespace
}  // namespace thinbit
