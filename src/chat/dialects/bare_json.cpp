// {"name": ..., "parameters": {...}} as the whole reply, as in Llama 3.
#include "chat/dialects/call_forms.h"
#include "chat/dialects/tags.h"

namespace thinbit {

std::optional<Dialect> find_bare_json(const TemplateSample& sample) {
  if (!holds(without_spaces(sample.one_call), R"({"name":"probe","parameters":{"key0")")) {
    return std::nullopt;
  }
  return with_json_call({.name = "bare_json", .is_bare = true}, {.arguments = "parameters"});
}

}  // namespace thinbit
