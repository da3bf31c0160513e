#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/count.h"
#include "grammar/pattern.h"

namespace thinbit::grammar {

/// How a syntax of tool calls delimits a string that it does not escape.
struct BareString {
  std::string opening =
      "\n";         ///< a newline or '>', which is the last byte of what opens the string
  std::string end;  ///< a tag, after a newline if one opens the string
  /// Whether the tag is part of the string where no other tag comes next.
  bool may_quote_end = true;

  /// The tag of `end`.
  [[nodiscard]] std::string end_tag() const { return end.substr(end.find('<')); }
};

/// What a grammar leaves to a guard for one kind of value, since rules could not say it, or only
/// slowly. The grammar captures the byte that opens such a value, under the watch's index.
struct Watch {
  enum class Kind : std::uint8_t {
    kPlainString,  ///< needs no guard, and so overrules one where a string may be either
    kJsonString,
    kBareString,
    kUniqueItems,
    kUniqueKeys,
  };

  Kind kind = Kind::kPlainString;
  Count length;
  std::vector<const Pattern*> patterns;  ///< their schema must outlive the watch
  std::vector<std::string> words;  ///< other values that may stand for bare text, such as None
  /// What ends the watched string, or the strings in the watched container, if those are bare.
  std::string bare_end;

  auto operator<=>(const Watch&) const = default;
};

}  // namespace thinbit::grammar
