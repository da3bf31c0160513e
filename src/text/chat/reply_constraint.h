#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "base/token_constraint.h"
#include "text/chat/reply_format.h"
#include "text/grammar/grammar.h"
#include "text/grammar/token_trie.h"
#include "text/tokenizer.h"

namespace thinbit {

/// How the replies to one prompt are read and limited.
struct ReplyRules {
  Tokenizer tokenizer;
  ReplyFormat format;
  std::optional<grammar::Grammar> grammar;
  std::shared_ptr<const grammar::TokenTrie> trie;  ///< with a grammar
  std::optional<std::size_t> thinking_budget;
  std::vector<TokenId> end_of_reasoning;  ///< with a budget
};

/// Whether a token adds its bytes to a reply's text.
[[nodiscard]] bool is_reply_text(const Tokenizer& tokenizer, TokenId token);

[[nodiscard]] std::unique_ptr<TokenConstraint> make_reply_constraint(
    std::shared_ptr<const ReplyRules> rules);

}  // namespace thinbit
