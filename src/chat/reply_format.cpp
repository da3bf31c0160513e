#include "chat/reply_format.h"

#include <algorithm>

#include "chat/dialects/dialect.h"
#include "chat/dialects/reasoning_syntax.h"
#include "chat/dialects/tags.h"

namespace thinbit {

bool ReplyFormat::is_marker(std::string_view name) const {
  // Raw completions show these too, whatever the template.
  if (name == kThinkOpen || name == kThinkClose || name == "<tool_call>" ||
      name == "</tool_call>") {
    return true;
  }
  const auto has_name = [&](std::string_view tag) { return holds(tag, name); };
  return (reasoning_syntax && std::ranges::any_of(reasoning_syntax->markers(), has_name)) ||
         (dialect && (std::ranges::any_of(dialect->tags(), has_name) ||
                      std::ranges::any_of(dialect->inner_tags, has_name)));
}

}  // namespace thinbit
