// <tool_call>NAME<arg_key>KEY</arg_key><arg_value>VALUE</arg_value></tool_call>, as in GLM-4.5 on.
// Other models add a prefix or a suffix to each tag's name, a section, or a tag after the name.
#include "chat/dialects/call_forms.h"
#include "chat/dialects/tags.h"

namespace thinbit {

std::optional<Dialect> find_glm(const TemplateSample& sample) {
  constexpr std::string_view kKey = "arg_key";
  const std::string text = without_spaces(sample.one_call);
  const std::string key_open = last_tag(text.substr(0, text.find("key0")));
  const std::size_t at = key_open.find(kKey);
  if (at == std::string::npos) return std::nullopt;
  const auto tag = [&](std::string_view name) {
    return std::string(key_open).replace(at, kKey.size(), name);
  };
  const auto tag_if_written = [&](std::string_view name) {
    return holds(text, tag(name)) ? tag(name) : "";
  };
  const std::string open = tag("tool_call");
  if (!holds(text, open + "probe") || !holds(text, tag("arg_value") + "v")) return std::nullopt;
  const std::string section = tag_if_written("tool_calls");
  return with_parameters({.name = "glm",
                          .section_open = section,
                          .section_close = closing_tag(section),
                          .open = open,
                          .close = closing_tag(open)},
                         {.name_close = tag_if_written("tool_sep"),
                          .key_open = key_open,
                          .key_close = closing_tag(key_open),
                          .value_open = tag("arg_value"),
                          .value_close = closing_tag(tag("arg_value"))});
}

}  // namespace thinbit
