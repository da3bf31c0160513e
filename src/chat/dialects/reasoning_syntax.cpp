#include "chat/dialects/reasoning_syntax.h"

#include <fmt/core.h>

#include <utility>

#include "base/ascii.h"
#include "chat/dialects/tags.h"

namespace thinbit {
namespace {

/// Tags other than <think> that the template puts around the sample's reasoning.
std::optional<ReasoningSyntax> find_own_tags(const TemplateSample& sample) {
  constexpr std::string_view kReasoning = "Hm";
  for (const std::string& text : {sample.answer, sample.one_call}) {
    const std::size_t at = text.find(kReasoning);
    if (at == std::string::npos) continue;
    const std::string open = last_tag(text.substr(0, at));
    const std::string close = first_tag(text.substr(at + kReasoning.size()));
    if (open == kThinkOpen || !holds(lower_case(open), "think") ||
        !holds(lower_case(close), "think"))
      continue;
    return ReasoningSyntax{.open = open, .close = close, .opening = open, .ending = close};
  }
  return std::nullopt;
}

std::optional<ReasoningSyntax> find_think_tags(const TemplateSample& sample) {
  if (!holds(sample.source, kThinkOpen) && !holds(sample.source, kThinkClose)) return std::nullopt;
  return ReasoningSyntax{.open = std::string(kThinkOpen),
                         .close = std::string(kThinkClose),
                         .opening = fmt::format("{}\n", kThinkOpen),
                         .ending = std::string(kEndOfReasoning)};
}

}  // namespace

std::vector<std::string_view> ReasoningSyntax::markers() const {
  if (!messages) return {open, close};
  std::vector<std::string_view> all = messages->header_markers;
  all.insert(all.end(), {kMessageStart, kMessageBody, close});
  return all;
}

std::optional<ReasoningSyntax> find_reasoning_syntax(const TemplateSample& sample) {
  for (const auto find : {find_harmony_reasoning, find_muse_reasoning, find_gemma4_reasoning,
                          find_mistral_reasoning, find_own_tags, find_think_tags}) {
    if (std::optional<ReasoningSyntax> syntax = find(sample)) return syntax;
  }
  return std::nullopt;
}

ReasoningSyntax reasoning_in_messages(const std::string& header, const std::string& end,
                                      MessageSyntax messages) {
  return {.open = header,
          .close = end,
          .opening = header,
          .ending = fmt::format("{}{}{}", end, kMessageStart, kMessageRole),
          .reopens = true,
          .is_always_on = true,
          .messages = std::move(messages)};
}

}  // namespace thinbit
