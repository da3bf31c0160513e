#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/encoding.h"
#include "text/hash_index.h"
#include "text/tokenizer_spec.h"
#include "text/vocabulary.h"

namespace thinbit {

/// Byte-pair encoding: a word starts as one token a character, and neighbours merge, the most
/// urgent pair first and the leftmost among equals. Takes O(n log n) time in the word's length.
class Bpe {
 public:
  /// `vocabulary` must outlive this.
  Bpe(const Vocabulary& vocabulary, const TokenizerSpec& spec);

  /// Appends the tokens of `words`, which are plain text.
  void encode(std::span<const std::string_view> words, Encoding& encoding) const;

 private:
  struct Merge {
    TokenId left;
    TokenId right;
    TokenId result;
    float rank;  ///< lowest first

    [[nodiscard]] bool joins(TokenId a, TokenId b) const { return left == a && right == b; }
  };
  class Merger;

  void list_merges(std::span<const MergeSpec> merges);
  [[nodiscard]] std::optional<Merge> find_merge(TokenId left, TokenId right) const;
  [[nodiscard]] std::optional<Merge> find_scored_merge(TokenId left, TokenId right) const;
  void append_characters(std::string_view spelling, std::vector<TokenId>& tokens,
                         std::string& left_out) const;
  bool append_fallback_bytes(std::string_view character, std::vector<TokenId>& tokens) const;

  const Vocabulary* vocabulary_;
  bool merges_by_score_;
  bool ignore_merges_;
  bool byte_fallback_;
  bool fuse_unknown_;
  std::optional<TokenId> unknown_;
  std::vector<Merge> merges_;
  HashIndex by_pair_;
};

}  // namespace thinbit
