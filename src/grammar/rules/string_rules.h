#pragma once

#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "grammar/rules/ebnf.h"
#include "grammar/rules/latitude.h"
#include "grammar/rules/pattern_mask.h"
#include "grammar/schema/schema.h"
#include "grammar/watch.h"

namespace thinbit::grammar {

/// Adds the rules of strings to a grammar, and keeps its watches.
class StringRules {
 public:
  /// `ebnf` must outlive this.
  StringRules(Ebnf& ebnf, BareString bare);

  [[nodiscard]] const BareString& bare() const { return bare_; }

  /// A shape's strings, from the byte that opens them: a quote, or BareString::opening.
  /// Bare text stops short of its end, and `words` are as in Watch.
  Expr strings(const Shape& shape, Quoting quoting, Latitude latitude,
               const std::vector<std::string>& words = {});
  /// With `may_quote`, it may hold its closing tag where no other tag is next. A guard would take
  /// that for its end.
  Expr bare_text(bool may_quote);
  /// The opening byte of a string that needs no guard.
  [[nodiscard]] const Expr& plain_opening(Quoting quoting) const {
    return quoting == Quoting::kBare ? plain_bare_opening_ : plain_quote_;
  }
  /// The name of a property that is none of `taken`, with its quotes. A bare one has none, and no
  /// space, angle bracket or byte of `reserved`.
  Expr other_name(const std::vector<Property>& taken, Quoting quoting,
                  std::string_view reserved = {});
  /// `opening`, which starts a value for that watch.
  Expr watched(const Watch& watch, std::string_view opening);

  /// Defines the last rules. The result is empty if the grammar needs no guard.
  [[nodiscard]] std::vector<Watch> finish() &&;

 private:
  Expr rest_of_string(Count length);
  Expr patterned(const Shape& shape, Quoting quoting, Latitude latitude, Watch& watch);
  const PatternMask& mask(const Pattern& pattern, Quoting quoting, Latitude latitude);

  Ebnf* ebnf_;
  BareString bare_;
  Expr plain_quote_;
  Expr plain_bare_opening_;
  Expr quoting_text_;
  std::vector<Watch> watches_{Watch{}};
  std::map<Watch, Expr> openings_;
  std::map<std::tuple<std::string, Quoting, Latitude>, PatternMask> masks_;
  std::map<std::vector<std::string>, Expr> intersections_;
};

}  // namespace thinbit::grammar
