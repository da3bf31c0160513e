// A JSON object for each call, after a tag: <tool_call>{"name": ..., "arguments":
// {...}}</tool_call> in Hermes and Qwen3. The tags, the keys and any array around the calls are
// read from the template.
#include <nlohmann/json.hpp>
#include <utility>

#include "base/ascii.h"
#include "chat/dialects/call_forms.h"
#include "chat/dialects/json_repair.h"
#include "chat/dialects/tags.h"

namespace thinbit {
namespace {

/// The object of the first call in a sample, and the text on each side of it.
struct WrittenCall {
  std::string_view before;
  std::string json;
  std::string_view after;
};

std::optional<WrittenCall> find_call(std::string_view text) {
  const std::size_t name = text.substr(0, text.find("key0")).rfind("\"probe\"");
  const std::size_t start = text.substr(0, name).rfind('{');
  if (name == std::string_view::npos || start == std::string_view::npos) return std::nullopt;
  WrittenCall call{.before = trim_spaces(text.substr(0, start))};
  JsonRepair repair;
  std::size_t end = start;
  while (end < text.size() && repair.push(text[end], call.json)) ++end;
  if (!repair.has_ended() || !repair.close(call.json)) return std::nullopt;
  call.after = trim_spaces(text.substr(end));
  return call;
}

std::optional<CallKeys> find_keys(const std::string& json) {
  CallKeys keys{.name = "", .arguments = ""};
  const auto object = nlohmann::ordered_json::parse(json, nullptr, /*allow_exceptions=*/false);
  for (auto member = object.begin(); object.is_object() && member != object.end(); ++member) {
    if (*member == "probe") {
      keys.name = member.key();
    } else if (holds(member->dump(), "key0")) {
      keys.arguments = member.key();
    } else if (member.key().ends_with("id") && member->is_string()) {
      keys.id = member.key();
      keys.id_is_first = keys.name.empty();
      keys.has_id = true;
    } else if (member.key() != "type") {
      return std::nullopt;
    }
  }
  if (keys.name.empty() || keys.arguments.empty()) return std::nullopt;
  return keys;
}

}  // namespace

std::optional<Dialect> find_tagged_json(const TemplateSample& sample) {
  std::optional<WrittenCall> call = find_call(sample.one_call);
  const std::optional<CallKeys> keys = call ? find_keys(call->json) : std::nullopt;
  if (!keys) return std::nullopt;
  Dialect dialect{.name = "tagged_json",
                  .is_list = call->before.ends_with('[') && call->after.starts_with(']')};
  if (dialect.is_list) {
    call->before.remove_suffix(1);
    call->after.remove_prefix(1);
  }
  // A tag that a plain answer has too belongs to the turn, and not to the call.
  dialect.open = last_tag(call->before);
  if (dialect.open.empty() || holds(sample.answer, dialect.open)) return std::nullopt;
  // A name before the tag, which some templates write too, would be taken for content.
  if (call->before.ends_with("probe" + dialect.open)) return std::nullopt;
  const std::string next = first_tag(call->after);
  if ((holds(next, "/") || holds(lower_case(next), "end")) && !holds(sample.answer, next)) {
    dialect.close = next;
  }
  const std::optional<WrittenCall> first_of_two = find_call(sample.two_calls);
  if (dialect.is_list || (first_of_two && first_of_two->after.starts_with('{'))) {
    dialect.section_open = std::exchange(dialect.open, {});
    dialect.section_close = std::exchange(dialect.close, {});
  }
  return with_json_call(std::move(dialect), *keys);
}

}  // namespace thinbit
