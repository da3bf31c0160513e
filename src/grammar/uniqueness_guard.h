#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/parser.h"

namespace thinbit::grammar {

/// Keeps an open array from repeating an item, or an open object a key, as it was spelt before.
class UniquenessGuard {
 public:
  /// `bare_quote` stands on both sides of each string, or is empty if strings are JSON's. It must
  /// outlive this.
  UniquenessGuard(bool of_keys, std::string_view bare_quote)
      : of_keys_(of_keys), bare_quote_(bare_quote) {}

  /// Returns false once the container has ended.
  bool push(char byte);
  /// Takes the tokens out of `mask` after which `parser` would allow only a repetition.
  void narrow(std::span<std::uint32_t> mask, const Compiler& compiler, Parser& parser) const;

 private:
  enum class Role : std::uint8_t { kPart, kIgnored, kEndsEntry };

  /// Where a reader of the container's JSON stands. An entry is an item or a key.
  struct Place {
    int depth = 0;
    bool in_string = false;
    bool is_escaped = false;
    bool awaits_comma = false;    ///< the entry has ended, and what follows it has not
    std::size_t length = 0;       ///< bytes of the entry so far
    std::size_t quote_bytes = 0;  ///< bytes of a bare quote that have come
  };

  /// The earlier entries that start as the current one does.
  using Rivals = std::span<const std::string>;

  [[nodiscard]] bool ends_quote(Place& place, char byte) const;
  [[nodiscard]] Role advance(Place& place, char byte) const;
  [[nodiscard]] bool can_differ(Place place, Rivals rivals, std::string_view bytes, Parser& parser,
                                int lookahead) const;

  bool of_keys_;
  std::string_view bare_quote_;
  Place place_;
  std::string entry_;                 ///< without white space between tokens
  std::vector<std::string> earlier_;  ///< sorted
};

}  // namespace thinbit::grammar
