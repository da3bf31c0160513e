#include "chat/constraints/reply_constraint.h"

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

#include "base/error.h"
#include "chat/constraints/background_constraint.h"
#include "chat/constraints/reply_checker.h"
#include "chat/reasoning_splitter.h"

namespace thinbit {
namespace {

class ReplyConstraint final : public TokenConstraint {
 public:
  explicit ReplyConstraint(std::shared_ptr<const ReplyRules> rules)
      : rules_(std::move(rules)), splitter_(make_splitter(rules_->format)) {
    check_budget();
  }

  bool fill_mask(std::span<std::uint32_t> mask) override {
    const Tokenizer& tokenizer = rules_->tokenizer;
    const auto allow = [&](TokenId token) {
      if (static_cast<std::size_t>(token) / 32 < mask.size()) mask_allow(mask.data(), token);
    };
    if (!forced_.empty()) {
      allow(forced_.front());
    } else if (has_ended_ && rules_->grammar) {
      std::ranges::for_each(tokenizer.end_tokens(), allow);  // for a request that ignores them
    } else if (rules_->grammar) {
      matcher().fill_mask(mask);
      for (const TokenId token : rules_->hidden_tokens) mask_forbid(mask.data(), token);
      const bool is_stuck = std::ranges::max(mask) == 0;
      if (may_end(is_stuck)) std::ranges::for_each(tokenizer.end_tokens(), allow);
    } else if (owes_answer_) {
      for (TokenId token = 0; std::cmp_less(token, tokenizer.size()); ++token) {
        if (is_reply_text(token)) allow(token);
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
    if (is_reply_text(token)) {
      const std::string_view bytes = rules_->tokenizer.bytes(token);
      if (rules_->grammar) {
        if (!matcher().advance(bytes)) fail("token {} was outside its mask", token);
        checker_->push(token);
      }
      ReasoningSplitter::Parts unused;
      const bool may_mark =
          !rules_->format.markers_are_tokens || rules_->tokenizer.is_control(token);
      for (const char byte : bytes) splitter_->push(byte, may_mark, unused);
    }
    has_ended_ = std::ranges::binary_search(rules_->tokenizer.end_tokens(), token);
    if (was_reasoning) ++reasoning_tokens_;
    check_budget();
  }

  [[nodiscard]] std::size_t free_tokens() const noexcept override {
    if (rules_->grammar || owes_answer_ || !forced_.empty()) return 0;
    if (!budget_) return std::numeric_limits<std::size_t>::max();
    return *budget_ - std::min(*budget_, reasoning_tokens_);
  }

 private:
  [[nodiscard]] bool is_reasoning() const { return splitter_->state() == ReasoningState::kOpen; }

  /// Whether a token adds its bytes to the reply's text.
  [[nodiscard]] bool is_reply_text(TokenId token) const {
    const Tokenizer& tokenizer = rules_->tokenizer;
    if (tokenizer.bytes(token).empty()) return false;
    if (std::ranges::binary_search(tokenizer.end_tokens(), token)) return false;
    return !tokenizer.is_control(token) || rules_->format.is_marker(tokenizer.bytes(token));
  }

  /// Made on first use, which is on the thread that may take long.
  grammar::Matcher& matcher() {
    if (matcher_) return *matcher_;
    checker_.emplace(*rules_);
    matcher_.emplace(*rules_->grammar);
    static_cast<void>(matcher_->advance(rules_->choices.begun_content));  // known to fit
    return *matcher_;
  }

  /// Fails if the reply can neither end nor go on.
  bool may_end(bool is_stuck) {
    if (!matcher().may_end()) {
      if (is_stuck) fail("the model's reply came to where no token can continue it to a valid one");
      return false;
    }
    if (owes_answer_ && !is_stuck) return false;
    const std::optional<std::string> violation = checker_->find_violation();
    if (violation && is_stuck) throw Error(*violation);
    return !violation;
  }

  void check_budget() {
    if (splitter_->state() == ReasoningState::kClosed) budget_.reset();
    if (!budget_ || !is_reasoning() || reasoning_tokens_ < *budget_ || !forced_.empty()) return;
    // A model that writes headers may choose a call next, but not reasoning for ever.
    const bool may_choose =
        rules_->grammar || (rules_->format.dialect && !std::exchange(was_cut_off_, true));
    forced_ = may_choose ? rules_->end_of_reasoning : rules_->start_of_answer;
  }

  std::shared_ptr<const ReplyRules> rules_;
  std::optional<grammar::Matcher> matcher_;
  std::optional<ReplyChecker> checker_;  ///< with the matcher
  std::unique_ptr<ReasoningSplitter> splitter_;
  std::optional<std::size_t> budget_ = rules_->thinking_budget;  ///< until the answer begins
  std::size_t reasoning_tokens_ = 0;
  std::span<const TokenId> forced_;
  bool was_cut_off_ = false;
  bool has_ended_ = false;
  bool owes_answer_ = false;  ///< a model that is cut off may well try to end its reply
};

}  // namespace

std::unique_ptr<TokenConstraint> make_reply_constraint(
    const std::shared_ptr<const ReplyRules>& rules) {
  auto constraint = std::make_unique<ReplyConstraint>(rules);
  if (!rules->grammar) return constraint;
  return run_in_background(std::move(constraint), rules->tokenizer.size(), rules->memory);
}

}  // namespace thinbit
