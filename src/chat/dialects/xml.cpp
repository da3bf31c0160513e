// <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>, as in Qwen3.5,
// and <invoke name="NAME"><parameter name="KEY">VALUE</parameter></invoke>, as in MiniMax-M2.
#include <fmt/core.h>

#include "chat/dialects/call_forms.h"
#include "chat/dialects/tags.h"

namespace thinbit {

Dialect invoke_dialect(std::string_view name, const std::string& section, std::string_view prefix,
                       bool marks_strings) {
  return with_parameters({.name = name,
                          .section_open = section,
                          .section_close = closing_tag(section),
                          .open = fmt::format("<{}invoke name=\"", prefix),
                          .close = fmt::format("</{}invoke>", prefix)},
                         {.name_close = "\">",
                          .key_open = fmt::format("<{}parameter name=\"", prefix),
                          .key_close = "\">",
                          .value_close = fmt::format("</{}parameter>", prefix),
                          .string_mark = marks_strings ? R"(" string="true)" : "",
                          .json_mark = marks_strings ? R"(" string="false)" : ""});
}

std::optional<Dialect> find_xml(const TemplateSample& sample) {
  const std::string text = without_spaces(sample.one_call);
  const auto tag_around = [&](std::string_view start) {
    const std::size_t at = text.find(start);
    const std::string tag = at == std::string::npos ? "" : last_tag(text.substr(0, at));
    return holds(text, closing_tag(tag)) ? tag : "";
  };
  const std::string section = tag_around(R"(<invokename="probe"><parametername="key0">)");
  if (!section.empty()) return invoke_dialect("xml", section, "");
  const std::string open = tag_around("<function=probe><parameter=key0>");
  if (open.empty()) return std::nullopt;
  return with_parameters(
      {.name = "xml", .open = open, .close = closing_tag(open), .inner_open = "<function="},
      {.name_open = "<function=",
       .name_close = ">",
       .function_close = "</function>",
       .key_open = "<parameter=",
       .key_close = ">",
       .value_close = "</parameter>",
       .has_newlines = !holds(sample.one_call, "<parameter=key0>v") || open == "<tool_call>"});
}

}  // namespace thinbit
