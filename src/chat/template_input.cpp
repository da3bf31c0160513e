#include "chat/template_input.h"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "chat/dialects/json_repair.h"
#include "chat/dialects/reasoning_syntax.h"
#include "formats/diagnostics.h"
#include "formats/json_text.h"

namespace thinbit {
namespace {

using Json = nlohmann::ordered_json;

constexpr auto kEffortNames =
    std::to_array<std::string_view>({"none", "minimal", "low", "medium", "high", "xhigh", "max"});

std::string one_line(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// One bad call must not make every later turn fail.
Json arguments_json(const std::string& text) {
  Json kept;
  kept["input"] = text;
  const std::optional<std::string> repaired = repair_arguments(text);
  try {
    return repaired ? parse_ordered_json(*repaired, "") : kept;
  } catch (const Error&) {
    return kept;
  }
}

Json function_json(const Tool& tool) {
  Json function;
  function["name"] = tool.name;
  function["description"] = tool.description;
  function["parameters"] = parse_object(
      parameters_of(tool), fmt::format("the schema of the tool '{}'", printable(tool.name)));
  return function;
}

/// gpt-oss's template appends the default of a parameter with choices to a string.
void write_defaults_as_text(Json& schema) {
  if (!schema.contains("properties")) return;
  for (Json& parameter : schema["properties"]) {
    const auto has = [&](const char* key) {
      return parameter.contains(key) && !parameter[key].empty();
    };
    if (!parameter.contains("default") || !(has("enum") || has("oneOf"))) continue;
    if (Json& value = parameter["default"]; !value.is_string()) value = one_line(value);
  }
}

/// Gemma 4's template takes parameters with these names for keywords, and leaves them out.
void hide_keyword_parameters(Json& schema) {
  constexpr auto kKeywords = std::to_array<std::string_view>(
      {"description", "type", "properties", "required", "nullable"});
  if (schema.contains("items")) hide_keyword_parameters(schema["items"]);
  if (!schema.contains("properties") || !schema["properties"].is_object()) return;
  Json renamed = Json::object();
  for (auto& [name, parameter] : schema["properties"].get_ref<Json::object_t&>()) {
    hide_keyword_parameters(parameter);
    const std::string_view mark = std::ranges::count(kKeywords, name) > 0 ? kHiddenMark : "";
    // Appended, since operator[] would search all the names before it.
    renamed.get_ref<Json::object_t&>().emplace_back(fmt::format("{}{}", name, mark),
                                                    std::move(parameter));
  }
  schema["properties"] = std::move(renamed);
}

/// Puts kHiddenMark before the last `tail` bytes of each `marker`.
void hide_marker(std::string_view marker, std::string& text, std::size_t tail = 1) {
  std::string hidden;
  std::size_t from = 0;
  for (std::size_t at = text.find(marker); at != std::string::npos; at = text.find(marker, from)) {
    const std::size_t last = at + marker.size() - tail;
    hidden.append(text, from, last - from).append(kHiddenMark);
    from = last;
  }
  if (from > 0) text = hidden.append(text, from);
}

void set_reasoning(const Message& message, ReasoningField field, Json& json) {
  json["reasoning_content"] = message.reasoning;
  if (field == ReasoningField::kThinking) json["thinking"] = message.reasoning;
  if (field != ReasoningField::kChunk) return;
  json["content"] = Json::array({{{"type", "thinking"}, {"thinking", message.reasoning}},
                                 {{"type", "text"}, {"text", message.content}}});
}

}  // namespace

std::string_view name_of(ReasoningEffort effort) {
  return kEffortNames[static_cast<std::size_t>(effort)];
}

std::optional<ReasoningEffort> find_reasoning_effort(std::string_view name) {
  const auto* const found = std::ranges::find(kEffortNames, name);
  if (found == kEffortNames.end()) return std::nullopt;
  return static_cast<ReasoningEffort>(found - kEffortNames.begin());
}

ReasoningEffort parse_reasoning_effort(std::string_view name) {
  if (const auto effort = find_reasoning_effort(name)) return *effort;
  fail("the reasoning effort '{}' is not none, minimal, low, medium, high, xhigh or max",
       printable(name));
}

Json parse_object(std::string_view text, std::string_view source) {
  Json json = parse_ordered_json(text, source);
  if (!json.is_object()) fail("{} must be a JSON object", source);
  return json;
}

std::string function_text(const Tool& tool) { return one_line(function_json(tool)); }

std::string arguments_text(const ToolCall& call) {
  return one_line(arguments_json(call.arguments));
}

void escape_hidden_marks(std::span<Message> messages) {
  const auto escape = [](std::string& text) {
    hide_marker(kHiddenMark, text, kHiddenMark.size() / 2);
  };
  for (Message& message : messages) {
    escape(message.content);
    escape(message.reasoning);
    for (ToolCall& call : message.tool_calls) escape(call.arguments);
  }
}

void hide_quoted_markers(const ReasoningSyntax& syntax, std::span<Message> messages) {
  // Some clients leave it to the template to take out what ends with </think>.
  if (!syntax.reopens) return;
  const std::vector<std::string_view> markers = syntax.markers();
  for (Message& message : messages) {
    if (message.role != "assistant") continue;
    for (const std::string_view marker : markers) {
      hide_marker(marker, message.content);
      hide_marker(marker, message.reasoning);
    }
  }
}

void append_messages(std::span<const Message> messages, ReasoningField field, Json& array) {
  std::map<std::string_view, std::string_view> called;
  for (const Message& message : messages) {
    Json& json = array.emplace_back();
    json["role"] = message.role;
    json["content"] = message.content;
    if (!message.reasoning.empty()) set_reasoning(message, field, json);
    for (const ToolCall& call : message.tool_calls) {
      called[call.id] = call.name;
      Json& entry = json["tool_calls"].emplace_back();
      entry["id"] = call.id;
      entry["type"] = "function";
      entry["function"]["name"] = call.name;
      entry["function"]["arguments"] = arguments_json(call.arguments);
    }
    if (message.role != "tool") continue;
    json["tool_call_id"] = message.tool_call_id;
    json["name"] = called[message.tool_call_id];
  }
}

void set_tools(std::span<const Tool> tools, const TemplateTraits& traits, Json& variables) {
  if (tools.empty()) return;
  Json& array = variables["tools"] = Json::array();
  for (const Tool& tool : tools) {
    Json& json = array.emplace_back();
    json["type"] = "function";
    json["function"] = function_json(tool);
    Json& schema = json["function"]["parameters"];
    if (!traits.any_default) write_defaults_as_text(schema);
    if (!traits.keyword_parameters) hide_keyword_parameters(schema);
  }
}

ChatPrompt try_render(const ChatTemplate& chat_template, Json& messages,
                      std::span<const Message> more, ReasoningField field, const Json& variables,
                      bool add_generation_prompt) {
  auto& array = messages.get_ref<Json::array_t&>();
  const std::size_t size = array.size();
  append_messages(more, field, messages);
  ChatPrompt prompt;
  try {
    prompt = chat_template.render(messages, add_generation_prompt, variables);
  } catch (const Error&) {
    prompt = {};
  }
  array.resize(size);
  return prompt;
}

}  // namespace thinbit
