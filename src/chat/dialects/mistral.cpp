// Mistral: [THINK]...[/THINK] for reasoning, and [TOOL_CALLS]NAME[ARGS]{...} for a call, with
// [CALL_ID] and an id after the name in some templates. Older ones write tagged JSON.
#include "chat/dialects/call_forms.h"
#include "chat/dialects/reasoning_syntax.h"
#include "chat/dialects/tags.h"

namespace thinbit {

std::optional<Dialect> find_mistral(const TemplateSample& sample) {
  if (!holds(sample.one_call, "[TOOL_CALLS]probe[")) return std::nullopt;
  return with_named_call({.name = "mistral", .open = "[TOOL_CALLS]"},
                         {.before_id = "[CALL_ID]", .before_arguments = "[ARGS]"});
}

std::optional<ReasoningSyntax> find_mistral_reasoning(const TemplateSample& sample) {
  if (!holds(sample.source, "[THINK]")) return std::nullopt;
  return ReasoningSyntax{.open = "[THINK]",
                         .close = "[/THINK]",
                         .opening = "[THINK]",
                         .ending = "[/THINK]",
                         .is_always_on = !holds(sample.source, "reasoning_effort")};
}

}  // namespace thinbit
