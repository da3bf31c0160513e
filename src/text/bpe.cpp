#include "text/bpe.h"

#include <cstdint>
#include <queue>
#include <string>
#include <tuple>

#include "base/error.h"
#include "base/utf8.h"
#include "formats/diagnostics.h"
#include "text/spelling.h"

namespace thinbit {
namespace {

std::uint64_t hash_pair(TokenId left, TokenId right) {
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const std::uint64_t pair =
      (static_cast<std::uint64_t>(left) << 32) | static_cast<std::uint64_t>(right);
  const std::uint64_t mixed = pair * kGoldenRatio;
  return mixed ^ (mixed >> 32);
}

}  // namespace

/// Merges one word after another, reusing its memory. The word is a linked list. A queue holds each
/// merge that has been possible; one that no longer is gets dropped when its turn comes.
class Bpe::Merger {
 public:
  explicit Merger(const Bpe& bpe) : bpe_(&bpe) {}

  void merge(std::span<const TokenId> word, std::vector<TokenId>& tokens) {
    if (word.empty()) return;
    symbols_.clear();
    for (std::uint32_t at = 0; at < word.size(); ++at) {
      symbols_.push_back({word[at], at == 0 ? kNone : at - 1, at + 1});
    }
    symbols_.back().next = kNone;

    for (std::uint32_t at = 0; at < word.size(); ++at) offer_pair(at);
    while (!queue_.empty()) {
      const Candidate best = queue_.top();
      queue_.pop();
      apply(best);
    }
    for (std::uint32_t at = 0; at != kNone; at = symbols_[at].next) {
      tokens.push_back(symbols_[at].token);
    }
  }

 private:
  static constexpr std::uint32_t kNone = UINT32_MAX;
  static constexpr TokenId kMergedAway = -1;

  struct Symbol {
    TokenId token;
    std::uint32_t previous;
    std::uint32_t next;
  };

  struct Candidate {
    Merge merge;
    std::uint32_t at;
  };

  struct LessUrgent {
    bool operator()(const Candidate& a, const Candidate& b) const {
      return std::tie(a.merge.rank, a.at) > std::tie(b.merge.rank, b.at);
    }
  };

  void offer_pair(std::uint32_t at) {
    if (at == kNone || symbols_[at].next == kNone) return;
    const Symbol& left = symbols_[at];
    if (const auto merge = bpe_->find_merge(left.token, symbols_[left.next].token)) {
      queue_.push({*merge, at});
    }
  }

  void apply(const Candidate& candidate) {
    Symbol& left = symbols_[candidate.at];
    if (left.token != candidate.merge.left || left.next == kNone) return;
    Symbol& right = symbols_[left.next];
    if (right.token != candidate.merge.right) return;

    left.token = candidate.merge.result;
    right.token = kMergedAway;
    left.next = right.next;
    if (left.next != kNone) symbols_[left.next].previous = candidate.at;
    offer_pair(left.previous);
    offer_pair(candidate.at);
  }

  const Bpe* bpe_;
  std::vector<Symbol> symbols_;
  std::priority_queue<Candidate, std::vector<Candidate>, LessUrgent> queue_;
};

Bpe::Bpe(const Vocabulary& vocabulary, const TokenizerSpec& spec)
    : vocabulary_(&vocabulary),
      merges_by_score_(!spec.merges),
      ignore_merges_(spec.ignore_merges),
      byte_fallback_(spec.byte_fallback),
      fuse_unknown_(spec.fuse_unknown),
      unknown_(spec.unknown),
      by_pair_(spec.merges ? spec.merges->size() : 0) {
  if (spec.merges) list_merges(*spec.merges);
}

void Bpe::list_merges(std::span<const MergeSpec> merges) {
  static_assert(kMaxMerges <= 1 << 24, "a float must hold every rank exactly");
  if (merges.size() > kMaxMerges) {
    fail("the tokenizer has {} merges; the limit is {}", merges.size(), kMaxMerges);
  }
  merges_.reserve(merges.size());
  std::string joined;
  for (const MergeSpec& listed : merges) {
    const auto id_of = [&](std::string_view spelling) {
      if (const std::optional<TokenId> id = vocabulary_->find(spelling)) return *id;
      fail("the tokenizer's merge of '{}' and '{}' needs the token '{}', which does not exist",
           printable(listed.left), printable(listed.right), printable(spelling, 160));
    };
    joined.assign(listed.left).append(listed.right);
    const auto index = static_cast<std::int32_t>(merges_.size());
    const Merge merge{id_of(listed.left), id_of(listed.right), id_of(joined),
                      static_cast<float>(index)};
    if (!vocabulary_->is_text(merge.result)) continue;

    merges_.push_back(merge);
    by_pair_.put(hash_pair(merge.left, merge.right), index,
                 [&](std::size_t other) { return merges_[other].joins(merge.left, merge.right); });
  }
}

std::optional<Bpe::Merge> Bpe::find_merge(TokenId left, TokenId right) const {
  if (merges_by_score_) return find_scored_merge(left, right);
  const std::optional<std::int32_t> index = by_pair_.find(
      hash_pair(left, right), [&](std::size_t other) { return merges_[other].joins(left, right); });
  if (!index) return std::nullopt;
  return merges_[static_cast<std::size_t>(*index)];
}

std::optional<Bpe::Merge> Bpe::find_scored_merge(TokenId left, TokenId right) const {
  const Vocabulary& vocabulary = *vocabulary_;
  const std::optional<TokenId> result =
      vocabulary.find_text(vocabulary[left].spelling + vocabulary[right].spelling);
  if (!result) return std::nullopt;
  return Merge{left, right, *result, -vocabulary[*result].score};
}

void Bpe::encode(std::span<const std::string_view> words, Encoding& encoding) const {
  Merger merger(*this);
  std::vector<TokenId> characters;
  for (const std::string_view word : words) {
    const std::string spelling = spell(vocabulary_->alphabet(), word);
    if (const auto whole = ignore_merges_ ? vocabulary_->find_text(spelling) : std::nullopt) {
      encoding.tokens.push_back(*whole);
      continue;
    }
    characters.clear();
    append_characters(spelling, characters, encoding.left_out);
    merger.merge(characters, encoding.tokens);
  }
}

// A character with no token, no byte tokens and no unknown token is left out, as it was when the
// model was trained. SmolLM, for one, cannot write a few control characters.
void Bpe::append_characters(std::string_view spelling, std::vector<TokenId>& tokens,
                            std::string& left_out) const {
  while (!spelling.empty()) {
    const std::string_view character = spelling.substr(0, first_utf8_char(spelling).length);
    spelling.remove_prefix(character.size());
    if (const std::optional<TokenId> token = vocabulary_->find_text(character)) {
      tokens.push_back(*token);
      continue;
    }
    if (append_fallback_bytes(character, tokens)) continue;
    if (unknown_) {
      const bool fused = fuse_unknown_ && !tokens.empty() && tokens.back() == *unknown_;
      if (!fused) tokens.push_back(*unknown_);
    } else {
      append_unspelled(left_out, vocabulary_->alphabet(), character);
    }
  }
}

bool Bpe::append_fallback_bytes(std::string_view character, std::vector<TokenId>& tokens) const {
  if (!byte_fallback_) return false;
  const std::size_t start = tokens.size();
  for (const char byte : character) {
    const std::optional<TokenId> token =
        vocabulary_->find_text(byte_fallback_spelling(static_cast<unsigned char>(byte)));
    if (!token) {
      tokens.resize(start);
      return false;
    }
    tokens.push_back(*token);
  }
  return true;
}

}  // namespace thinbit
