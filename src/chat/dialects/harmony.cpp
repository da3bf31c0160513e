// gpt-oss's messages: <|channel|>analysis<|message|>...<|end|> for reasoning, the channel `final`
// for the answer, and <|channel|>commentary to=functions.NAME<|message|>{...} for a call.
#include "chat/dialects/call_forms.h"
#include "chat/dialects/reasoning_syntax.h"
#include "chat/dialects/tags.h"

namespace thinbit {
namespace {

using namespace grammar;

constexpr std::string_view kFunctions = "functions.";
constexpr const char* kFinalHeader = "<|channel|>final<|message|>";

/// The recipient may come before the channel or after it. Of two channels, the last counts.
Route route_harmony(std::span<const std::string_view> words, const ReplyFormat& format) {
  Route found;
  bool is_for_builtin_tool = false;
  for (std::string_view word : words) {
    if (word.starts_with("analysis")) found.is_reasoning = true;
    if (word.starts_with("commentary") || word.starts_with("final")) found.is_reasoning = false;
    if (!word.starts_with(kRecipient)) continue;
    word.remove_prefix(kRecipient.size());
    if (word.starts_with(kFunctions)) {
      found.tool = word.substr(kFunctions.size());
    } else if (format.tools.contains(word)) {
      found.tool = word;
    } else {
      is_for_builtin_tool = word != kMessageRole && word != "user";
    }
  }
  if (!format.dialect) found.tool.clear();
  found.is_reasoning = found.tool.empty() && (found.is_reasoning || is_for_builtin_tool);
  return found;
}

Expr write_harmony_call_header(const std::string& tool) {
  const Expr recipient = literal(" to=functions." + tool);
  const Expr channel = either({literal("<|channel|>commentary"), literal("<|channel|>analysis")});
  const Expr space = maybe(literal(" "));
  const Expr type =
      sequence({either({literal(" "), sequence({space, literal("<|constrain|>"), space})}),
                literal("json")});
  return sequence({either({sequence({recipient, channel}), sequence({channel, recipient})}),
                   maybe(type), literal(kMessageBody)});
}

}  // namespace

std::optional<Dialect> find_harmony(const TemplateSample& sample) {
  if (!find_harmony_reasoning(sample) || !holds(sample.one_call, "to=functions.probe")) {
    return std::nullopt;
  }
  return Dialect{.name = "harmony", .write_rules = write_json_arguments};
}

std::optional<ReasoningSyntax> find_harmony_reasoning(const TemplateSample& sample) {
  if (!holds(sample.answer, kFinalHeader)) return std::nullopt;
  ReasoningSyntax syntax = reasoning_in_messages(
      "<|channel|>analysis<|message|>", "<|end|>",
      {.header_markers = {"<|channel|>", "<|constrain|>"},
       .header_words = {"analysis", "commentary", "final", "json"},
       .route = route_harmony,
       .answer_headers = {kFinalHeader, "<|channel|>final <|constrain|>json<|message|>"},
       .preamble_header = "<|channel|>commentary<|message|>",
       .write_call_header = write_harmony_call_header});
  syntax.efforts = {ReasoningEffort::kLow, ReasoningEffort::kMedium, ReasoningEffort::kHigh};
  return syntax;
}

}  // namespace thinbit
