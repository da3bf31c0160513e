#include "chat/constraints/reply_planner.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "chat/template_input.h"
#include "formats/diagnostics.h"

namespace thinbit {
namespace {

using Choice = ToolChoice::Kind;

bool is_free(const ResponseFormat& format) { return format.kind == ResponseFormat::Kind::kText; }

bool must_call(const ToolChoice& choice) {
  return choice.kind == Choice::kRequired || choice.kind == Choice::kNamed;
}

bool needs_masks(const Conversation& conversation, const Dialect* dialect) {
  // Refused tools stay in the prompt, for the cache's sake, so the model must be kept from them.
  const auto is_constrained = [&](const Tool& tool) {
    return conversation.tool_choice.kind != Choice::kAuto || tool.strict ||
           !is_free(tool.input_format) || dialect->is_generic;
  };
  return !is_free(conversation.response_format) ||
         std::ranges::any_of(conversation.tools, is_constrained);
}

/// Lists the tools that may be called, with the schemas that masks or the dialect need.
void list_tools(const Conversation& conversation, bool is_masked, ReplyRules& rules) {
  const ToolChoice& choice = conversation.tool_choice;
  std::size_t shapes = 0;
  for (const Tool& tool : conversation.tools) {
    if (choice.kind == Choice::kNone) break;
    if (choice.kind == Choice::kNamed && tool.name != choice.name) continue;
    std::shared_ptr<const grammar::Schema>& schema = rules.format.tools[tool.name];
    if (!is_masked && !rules.format.dialect->needs_schemas) continue;
    // Unless the client demands it, a schema only describes its tool, and may be a rough one.
    const bool is_demanded = tool.strict || must_call(choice);
    const std::string source = fmt::format("the schema of the tool '{}'", printable(tool.name));
    schema = std::make_shared<const grammar::Schema>(parameters_of(tool), source, !is_demanded,
                                                     grammar::kObject);
    shapes += schema->size();
    if (shapes > grammar::kMaxSchemaWork) fail("the tools' schemas are too complex together");
    ToolRule& rule = rules.choices.tools.emplace_back(ToolRule{tool.name, schema, is_demanded});
    if (!is_free(tool.input_format)) rule.input.emplace(tool.input_format, source);
  }
}

}  // namespace

std::shared_ptr<ReplyRules> ReplyPlanner::plan(const Conversation& conversation, ReplyFormat format,
                                               const std::string& begun,
                                               const std::stop_token& stop) const {
  const ToolChoice& choice = conversation.tool_choice;
  if (must_call(choice) && !begun.empty())
    fail("a begun reply cannot be continued under a forced tool call");
  const bool has_format = !is_free(conversation.response_format);
  const bool continues_format = has_format && !begun.empty();
  const bool is_masked = needs_masks(conversation, format.dialect.get());
  format.has_response_format = has_format;
  format.markers_are_tokens &= !is_masked;  // masks see only bytes
  if (conversation.tools.empty() || continues_format) format.dialect = nullptr;

  auto rules = std::make_shared<ReplyRules>(ReplyRules{tokenizer_, std::move(format), memory_});
  AnswerChoices& choices = rules->choices;
  choices = {.dialect = rules->format.dialect,
             .single_call = !choice.parallel || choice.kind == Choice::kNamed,
             .allows_content = !must_call(choice),
             .begun_content = continues_format ? begun : "",
             .drops_first_space = tokenizer_.adds_leading_space() && !rules->format.continues_text};
  const auto vocabulary = is_masked ? compiler() : nullptr;
  auto budget = std::make_unique<grammar::WorkBudget>(memory_, stop);
  budget->run([&] {
    if (has_format)
      choices.content.emplace(conversation.response_format, "the response format's schema");
    if (!continues_format) list_tools(conversation, is_masked, *rules);
    if (is_masked)
      rules->grammar =
          make_reply_grammar(rules->format, choices, vocabulary, conversation.cache_scope);
    if (continues_format && !grammar::Matcher(*rules->grammar).advance(begun)) {
      fail("the assistant's last message is no start of a reply in the response format");
    }
  });
  rules->budget = std::move(budget);

  ReplyFormat& reading = rules->format;
  if (reading.tools.empty()) reading.dialect = nullptr;
  // Under masks the model ends after its one call, once that has been checked.
  reading.single_call = choices.single_call && !is_masked;
  if (is_masked) {
    std::ranges::remove_copy_if(
        control_tokens_, std::back_inserter(rules->hidden_tokens),
        [&](TokenId token) { return reading.is_marker(tokenizer_.bytes(token)); });
  }
  return rules;
}

std::shared_ptr<const grammar::Compiler> ReplyPlanner::compiler() const {
  std::call_once(compiler_once_, [this] {
    std::vector<std::string> tokens(tokenizer_.size());
    for (TokenId token = 0; std::cmp_less(token, tokens.size()); ++token) {
      if (std::ranges::binary_search(tokenizer_.end_tokens(), token)) continue;
      tokens[token] = tokenizer_.bytes(token);
      if (tokenizer_.is_control(token)) control_tokens_.push_back(token);
    }
    compiler_ = std::make_shared<const grammar::Compiler>(std::move(tokens));
  });
  return compiler_;
}

}  // namespace thinbit
