#include "chat/dialects/generic.h"

#include <fmt/core.h>

#include <utility>

#include "chat/dialects/call_forms.h"
#include "chat/template_input.h"
#include "formats/json_text.h"

namespace thinbit {
namespace {

std::string call_text(std::string_view name, std::string_view arguments) {
  return fmt::format("<tool_call>\n{{\"name\": {}, \"arguments\": {}}}\n</tool_call>",
                     quote_json(name), arguments);
}

}  // namespace

Dialect generic_dialect() {
  return with_json_call({.name = "generic",
                         .open = "<tool_call>",
                         .close = "</tool_call>",
                         .is_generic = true,
                         .example = call_text("TOOL_NAME", R"({"ARGUMENT": VALUE})")},
                        {});
}

std::string describe_tools(std::span<const Tool> tools, const Dialect& dialect) {
  std::string text = "You can call these tools:\n";
  for (const Tool& tool : tools) text.append(function_text(tool)) += '\n';
  if (dialect.example.empty()) return text;
  return fmt::format(
      "{}\nTo call one, reply in this form, and wait for its result. If you need none, just "
      "answer.\n{}",
      text, dialect.example);
}

void write_tools_as_text(Message& message) {
  for (const ToolCall& call : std::exchange(message.tool_calls, {})) {
    if (!message.content.empty()) message.content += '\n';
    message.content += call_text(call.name, arguments_text(call));
  }
  if (message.role != "tool") return;
  message.role = "user";
  message.content = fmt::format("<tool_response>\n{}\n</tool_response>", message.content);
}

}  // namespace thinbit
