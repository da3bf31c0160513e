#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/token.h"
#include "text/grammar/grammar.h"
#include "text/tokenizer.h"

namespace thinbit::grammar {

using Mask = std::vector<std::uint32_t>;

inline void allow(std::span<std::uint32_t> mask, TokenId token) {
  mask[static_cast<std::size_t>(token) / 32] |= 1U << (token % 32);
}

/// The tokens that a reply's text can be made of, by their bytes. Immutable.
class TokenTrie {
 public:
  /// Plain tokens of up to this many characters have masks made in advance.
  static constexpr std::size_t kMaxPlainLength = 32;

  struct Entry {
    TokenId token;      ///< that ends here, or -1
    std::uint32_t end;  ///< the index after the subtree
    std::uint16_t depth;
    unsigned char byte;
    /// The most characters of a token in the subtree; past kMaxPlainLength if one is not plain.
    std::uint8_t plain_length;
  };

  /// `tokens` are those to include.
  TokenTrie(const Tokenizer& tokenizer, std::vector<TokenId> tokens);

  /// In preorder, without the root. Of tokens with the same bytes, each has an entry of its own.
  [[nodiscard]] std::span<const Entry> entries() const { return entries_; }
  /// The tokens that are plain text of at most `length` characters.
  [[nodiscard]] const Mask& plain_tokens(std::size_t length) const { return plain_[length]; }
  /// The bytes that are tokens by themselves.
  [[nodiscard]] const ByteSet& writable() const { return writable_; }

 private:
  std::vector<Entry> entries_;
  std::vector<Mask> plain_;
  ByteSet writable_;
};

}  // namespace thinbit::grammar
