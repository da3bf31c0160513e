#pragma once

#include <cstdint>

#include "text/grammar/grammar.h"
#include "text/grammar/schema.h"

namespace thinbit::grammar {

inline constexpr std::uint32_t kMaxDigits = 18;  ///< of an integer, which then fits 64 bits

/// A rule for the numbers between two bounds, in decimal without an exponent. Unless `whole`, they
/// may have up to 9 digits after the point, and then 15 in all.
NodeId number_range(Grammar& grammar, Bound lowest, Bound highest, bool whole);

}  // namespace thinbit::grammar
