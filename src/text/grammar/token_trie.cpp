#include "text/grammar/token_trie.h"

#include <algorithm>
#include <string_view>

#include "base/token_constraint.h"
#include "base/utf8.h"

namespace thinbit::grammar {
namespace {

std::uint8_t plain_length(std::string_view bytes) {
  constexpr std::uint8_t kNotPlain = TokenTrie::kMaxPlainLength + 1;
  std::uint8_t length = 0;
  for (; !bytes.empty() && length < kNotPlain; ++length) {
    const Utf8Char next = first_utf8_char(bytes);
    if (next.status != Utf8Char::Status::kValid) return kNotPlain;
    if (next.length == 1 && !is_plain_ascii(bytes[0])) return kNotPlain;
    bytes.remove_prefix(next.length);
  }
  return length;
}

}  // namespace

TokenTrie::TokenTrie(const Tokenizer& tokenizer, std::vector<TokenId> tokens)
    : plain_(kMaxPlainLength + 1, Mask(mask_words(tokenizer.size()))) {
  std::erase_if(tokens, [&](TokenId token) { return tokenizer.bytes(token).empty(); });
  std::ranges::sort(tokens, {}, [&](TokenId token) { return tokenizer.bytes(token); });

  std::vector<std::size_t> path;
  std::string_view previous;
  for (const TokenId token : tokens) {
    const std::string_view bytes = tokenizer.bytes(token);
    const std::size_t shared = std::ranges::mismatch(bytes, previous).in1 - bytes.begin();
    previous = bytes;
    path.resize(std::min(shared, bytes.size() - 1));
    for (const unsigned char byte : bytes.substr(path.size())) {
      entries_.push_back({-1, 0, static_cast<std::uint16_t>(path.size()), byte, 0});
      path.push_back(entries_.size() - 1);
    }
    entries_.back().token = token;

    const std::uint8_t length = plain_length(bytes);
    for (const std::size_t index : path) {
      entries_[index].end = static_cast<std::uint32_t>(entries_.size());
      entries_[index].plain_length = std::max(entries_[index].plain_length, length);
    }
    for (std::size_t limit = length; limit <= kMaxPlainLength; ++limit) allow(plain_[limit], token);
    if (bytes.size() == 1) writable_ |= byte_set(bytes);
  }
}

}  // namespace thinbit::grammar
