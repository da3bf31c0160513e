#include "text/grammar/number_range.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

namespace thinbit::grammar {
namespace {

constexpr std::size_t kMaxDecimals = 9;
constexpr std::size_t kDoubleDigits = 15;  ///< as many as always survive a double

constexpr std::int64_t power_of_ten(std::size_t exponent) {
  std::int64_t power = 1;
  while (exponent-- > 0) power *= 10;
  return power;
}

/// Numbers with a fixed count of decimals, which are ranges of integers with a point put in.
class FixedPoint {
 public:
  FixedPoint(Grammar& grammar, std::size_t decimals)
      : grammar_(&grammar),
        decimals_(decimals),
        largest_(power_of_ten(decimals == 0 ? kMaxDigits : kDoubleDigits) - 1) {}

  NodeId between(Bound lowest, Bound highest) {
    const std::int64_t first = first_above(lowest);
    const std::int64_t last = -first_above({-highest.value, highest.exclusive});
    const NodeId negative = magnitudes(std::max<std::int64_t>(1, -last), -first);
    return grammar_->either(magnitudes(std::max<std::int64_t>(0, first), last),
                            grammar_->literal("-", negative));
  }

 private:
  /// The least scaled integer that the bound allows, as a reader of JSON would compare it.
  [[nodiscard]] std::int64_t first_above(Bound bound) const {
    const auto scale = static_cast<double>(power_of_ten(decimals_));
    const auto is_allowed = [&](std::int64_t scaled) {
      auto value = static_cast<long double>(scaled);
      if (decimals_ > 0) value = static_cast<double>(scaled) / scale;
      return bound.exclusive ? value > bound.value : value >= bound.value;
    };
    auto scaled = static_cast<std::int64_t>(
        std::clamp<long double>(std::floor(bound.value * scale) - 1, -largest_, largest_));
    while (scaled <= largest_ && !is_allowed(scaled)) ++scaled;
    return scaled;
  }

  NodeId magnitudes(std::int64_t first, std::int64_t last) {
    NodeId all = Grammar::kNothing;
    for (std::size_t length = decimals_ + 1; first <= last; ++length) {
      const std::int64_t end = std::min(last, power_of_ten(length) - 1);
      if (first > end) continue;
      const auto padded = [&](std::int64_t value) {
        const std::string digits = std::to_string(value);
        return std::string(length - digits.size(), '0').append(digits);
      };
      all = grammar_->either(all, digits_between(padded(first), padded(end)));
      first = end + 1;
    }
    return all;
  }

  /// The strings of digits from `first` to `last`, which are as long as each other.
  NodeId digits_between(std::string_view first, std::string_view last) {
    constexpr auto kAbsent = std::string_view::npos;
    if (first.find_first_not_of('0') == kAbsent && last.find_first_not_of('9') == kAbsent) {
      return any_digits(first.size());
    }
    const std::size_t rest = first.size() - 1;
    const auto exactly = [&](char value, std::string_view from, std::string_view to) {
      return digit(value, value, rest, digits_between(from, to));
    };
    if (first[0] == last[0]) return exactly(first[0], first.substr(1), last.substr(1));
    return grammar_->any_of({exactly(first[0], first.substr(1), std::string(rest, '9')),
                             digit(first[0] + 1, last[0] - 1, rest, any_digits(rest)),
                             exactly(last[0], std::string(rest, '0'), last.substr(1))});
  }

  NodeId any_digits(std::size_t count) {
    while (any_digits_.size() <= count) {
      any_digits_.push_back(digit('0', '9', any_digits_.size() - 1, any_digits_.back()));
    }
    return any_digits_[count];
  }

  /// A digit that has `following` more after it.
  NodeId digit(unsigned first, unsigned last, std::size_t following, NodeId next) {
    if (following == decimals_ && decimals_ > 0) next = grammar_->literal(".", next);
    return grammar_->bytes(byte_range(first, last), next);
  }

  Grammar* grammar_;
  std::size_t decimals_;
  std::int64_t largest_;
  std::vector<NodeId> any_digits_{Grammar::kReturn};  ///< by their count
};

}  // namespace

NodeId number_range(Grammar& grammar, Bound lowest, Bound highest, bool whole) {
  NodeId all = Grammar::kNothing;
  for (std::size_t decimals = 0; decimals <= (whole ? 0 : kMaxDecimals); ++decimals) {
    all = grammar.either(all, FixedPoint(grammar, decimals).between(lowest, highest));
  }
  return all;
}

}  // namespace thinbit::grammar
