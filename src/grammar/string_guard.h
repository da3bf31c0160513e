#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "grammar/parser.h"
#include "grammar/watch.h"

namespace thinbit::grammar {

/// Keeps an open string to its lengths, and from ending before it matches its patterns.
class StringGuard {
 public:
  /// The string may be for any of `watches`, which are all of one kind.
  explicit StringGuard(std::vector<const Watch*> watches);

  /// Returns false once the string has ended.
  bool push(char byte);
  /// Takes the tokens that would spoil the string out of `mask`.
  void narrow(std::span<std::uint32_t> mask, const Compiler& compiler) const;

 private:
  struct Progress {
    /// Takes the next byte, and says whether it is of the character before.
    bool continues_character(char byte);

    std::array<char, 4> character{};  ///< the last one, in UTF-8
    std::size_t character_bytes = 0;
    std::size_t characters = 0;
    std::size_t escape_bytes = 0;   ///< bytes of an escape that are still to come
    std::size_t closing_bytes = 0;  ///< bytes of the string's end that have come
  };

  [[nodiscard]] bool is_bare() const { return watches_[0]->kind == Watch::Kind::kBareString; }
  void advance(Progress& progress, char byte) const;
  [[nodiscard]] bool allows(std::string_view token) const;
  [[nodiscard]] bool spells_word(std::string_view token) const;
  [[nodiscard]] bool may_end(std::size_t characters, std::string_view last_bytes) const;

  std::vector<const Watch*> watches_;
  std::string_view end_;
  std::size_t deciding_bytes_;  ///< how much of end_ has come when the string is judged
  std::size_t max_length_ = 0;
  Progress progress_;
  std::string written_;
};

}  // namespace thinbit::grammar
