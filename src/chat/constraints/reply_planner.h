#pragma once

#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <vector>

#include "chat/constraints/reply_constraint.h"
#include "chat/conversation.h"

namespace thinbit {

/// Works out how replies are read and masked, for one vocabulary. Threads may share one.
class ReplyPlanner {
 public:
  explicit ReplyPlanner(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  /// Rules for the conversation's tools and response format. `format` has the rest of how a reply
  /// is read, and `begun` is the content that the prompt ends with.
  [[nodiscard]] std::shared_ptr<ReplyRules> plan(const Conversation& conversation,
                                                 ReplyFormat format, const std::string& begun,
                                                 const std::stop_token& stop) const;

 private:
  /// Built when a request first needs it.
  [[nodiscard]] std::shared_ptr<const grammar::Compiler> compiler() const;

  Tokenizer tokenizer_;
  grammar::WorkBudget::Total memory_ = std::make_shared<std::atomic<std::int64_t>>();
  mutable std::once_flag compiler_once_;
  mutable std::shared_ptr<const grammar::Compiler> compiler_;
  mutable std::vector<TokenId> control_tokens_;  ///< those that the compiler has
};

}  // namespace thinbit
