#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "base/token_constraint.h"
#include "chat/constraints/reply_grammar.h"
#include "chat/reply_format.h"
#include "grammar/work_budget.h"
#include "tokenizer/tokenizer.h"

namespace thinbit {

/// How the replies to one prompt are read and limited.
struct ReplyRules {
  Tokenizer tokenizer;
  ReplyFormat format;
  grammar::WorkBudget::Total memory;  ///< shared by all the model's grammars
  std::unique_ptr<const grammar::WorkBudget>
      budget;  ///< which `choices` and `grammar` count toward
  AnswerChoices choices;
  std::optional<grammar::Grammar> grammar;  ///< if `choices` are enforced
  std::vector<TokenId> hidden_tokens;       ///< with a grammar: control tokens that are no markers
  std::optional<std::size_t> thinking_budget;
  // With a thinking budget: what ends the reasoning, and the same with the header of an answer.
  std::vector<TokenId> end_of_reasoning;
  std::vector<TokenId> start_of_answer;
};

[[nodiscard]] std::unique_ptr<TokenConstraint> make_reply_constraint(
    const std::shared_ptr<const ReplyRules>& rules);

}  // namespace thinbit
