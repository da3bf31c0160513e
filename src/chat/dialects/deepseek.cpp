// DeepSeek's three forms: a name and fenced JSON (R1, V3), a name and plain JSON (V3.1), and DSML,
// which has an element for each argument (V3.2, V4).
#include <fmt/core.h>

#include <utility>

#include "chat/dialects/call_forms.h"
#include "chat/dialects/tags.h"

namespace thinbit {

std::optional<Dialect> find_deepseek(const TemplateSample& sample) {
  const std::string& text = sample.one_call;
  if (const std::size_t at = text.find(R"(<｜DSML｜invoke name="probe">)");
      at != std::string::npos) {
    const std::string section = last_tag(text.substr(0, at));
    if (!holds(section, "DSML")) return std::nullopt;
    return invoke_dialect("deepseek", section, "｜DSML｜", /*marks_strings=*/true);
  }
  Dialect dialect{.name = "deepseek",
                  .section_open = "<｜tool▁calls▁begin｜>",
                  .section_close = "<｜tool▁calls▁end｜>",
                  .open = "<｜tool▁call▁begin｜>",
                  .close = "<｜tool▁call▁end｜>"};
  const std::string separator = "<｜tool▁sep｜>";
  const NamedCallTags plain{.before_arguments = separator};
  const NamedCallTags fenced{.before_name = "function" + separator,
                             .before_arguments = "```json",
                             .after_arguments = "```"};
  for (const NamedCallTags& tags : {plain, fenced}) {
    if (!holds(text, dialect.open + tags.before_name + "probe")) continue;
    dialect.example = fmt::format(R"({0}{1}{2}TOOL_NAME{3}{4}{3}{{"ARGUMENT": VALUE}}{3}{5}{6}{7})",
                                  dialect.section_open, dialect.open, tags.before_name,
                                  tags.after_arguments.empty() ? "" : "\n", tags.before_arguments,
                                  tags.after_arguments, dialect.close, dialect.section_close);
    return with_named_call(std::move(dialect), tags);
  }
  return std::nullopt;
}

}  // namespace thinbit
