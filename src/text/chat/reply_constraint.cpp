#include "text/chat/reply_constraint.h"

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

#include "base/error.h"
#include "text/chat/reasoning_splitter.h"
#include "text/grammar/matcher.h"

namespace thinbit {
namespace {

class ReplyConstraint final : public TokenConstraint {
 public:
  explicit ReplyConstraint(std::shared_ptr<const ReplyRules> rules)
      : rules_(std::move(rules)), splitter_(rules_->format.reasoning) {
    if (rules_->grammar) matcher_.emplace(*rules_->grammar, *rules_->trie);
    check_budget();
  }

  bool fill_mask(std::span<std::uint32_t> mask) override {
    const Tokenizer& tokenizer = rules_->tokenizer;
    const auto allow = [&](TokenId token) {
      if (static_cast<std::size_t>(token) / 32 < mask.size()) grammar::allow(mask, token);
    };
    if (!forced_.empty()) {
      allow(forced_.front());
    } else if (matcher_) {
      const grammar::Mask& tokens = matcher_->next_tokens();
      std::copy_n(tokens.begin(), std::min(tokens.size(), mask.size()), mask.begin());
      if (matcher_->may_end() && !owes_answer_)
        std::ranges::for_each(tokenizer.end_tokens(), allow);
    } else if (owes_answer_) {
      for (TokenId token = 0; std::cmp_less(token, tokenizer.size()); ++token) {
        if (is_reply_text(tokenizer, token)) allow(token);
      }
    } else {
      return false;
    }
    return true;
  }

  void accept(TokenId token) override {
    owes_answer_ = forced_.size() == 1;
    if (!forced_.empty()) forced_ = forced_.subspan(1);
    const bool was_reasoning = is_reasoning();
    if (is_reply_text(rules_->tokenizer, token)) {
      const std::string_view bytes = rules_->tokenizer.bytes(token);
      if (matcher_ && !matcher_->advance(bytes)) fail("token {} was outside its mask", token);
      ReasoningSplitter::Parts unused;
      for (const char byte : bytes) splitter_.push(byte, unused);
    }
    if (was_reasoning) ++reasoning_tokens_;
    check_budget();
  }

  [[nodiscard]] std::size_t free_tokens() const noexcept override {
    if (matcher_ || owes_answer_ || !forced_.empty()) return 0;
    if (!rules_->thinking_budget || splitter_.state() == ReasoningState::kClosed) {
      return std::numeric_limits<std::size_t>::max();
    }
    return *rules_->thinking_budget - reasoning_tokens_;
  }

 private:
  [[nodiscard]] bool is_reasoning() const { return splitter_.state() == ReasoningState::kOpen; }

  void check_budget() {
    const std::optional<std::size_t> budget = rules_->thinking_budget;
    if (!budget || !is_reasoning() || reasoning_tokens_ < *budget || !forced_.empty()) return;
    // A grammar has the character that was begun finished first.
    if (!matcher_ || matcher_->allows(kEndOfReasoning)) forced_ = rules_->end_of_reasoning;
  }

  std::shared_ptr<const ReplyRules> rules_;
  std::optional<grammar::Matcher> matcher_;
  ReasoningSplitter splitter_;
  std::size_t reasoning_tokens_ = 0;
  std::span<const TokenId> forced_;
  bool owes_answer_ = false;  ///< a model that is cut off may well try to end its reply
};

}  // namespace

bool is_reply_text(const Tokenizer& tokenizer, TokenId token) {
  if (tokenizer.bytes(token).empty()) return false;
  if (std::ranges::binary_search(tokenizer.end_tokens(), token)) return false;
  return !tokenizer.is_control(token) || is_tag_token(tokenizer, token);
}

std::unique_ptr<TokenConstraint> make_reply_constraint(std::shared_ptr<const ReplyRules> rules) {
  return std::make_unique<ReplyConstraint>(std::move(rules));
}

}  // namespace thinbit
