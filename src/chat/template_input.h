#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "chat/chat_template.h"
#include "chat/conversation.h"
#include "chat/template_traits.h"

// A conversation as the JSON that templates read.
namespace thinbit {

[[nodiscard]] inline std::string_view parameters_of(const Tool& tool) {
  if (tool.parameters.empty()) return R"({"type":"object","properties":{}})";
  return tool.parameters;
}

[[nodiscard]] std::string_view name_of(ReasoningEffort effort);
[[nodiscard]] std::optional<ReasoningEffort> find_reasoning_effort(std::string_view name);

/// Fails, naming `source`, unless `text` is a JSON object.
[[nodiscard]] nlohmann::ordered_json parse_object(std::string_view text, std::string_view source);

// What a template would be given, as one line of JSON.
[[nodiscard]] std::string function_text(const Tool& tool);
[[nodiscard]] std::string arguments_text(const ToolCall& call);

/// Splits any kHiddenMark that a message really holds with another, so that rendering leaves it.
void escape_hidden_marks(std::span<Message> messages);
/// Keeps the template from seeing the markers of reasoning that the assistant has quoted.
/// gpt-oss's would refuse the message, and Gemma 4's would cut it.
void hide_quoted_markers(const ReasoningSyntax& syntax, std::span<Message> messages);

void append_messages(std::span<const Message> messages, ReasoningField field,
                     nlohmann::ordered_json& array);
/// Fits the template's copy of each schema to what the template can write.
void set_tools(std::span<const Tool> tools, const TemplateTraits& traits,
               nlohmann::ordered_json& variables);

/// The prompt of `messages` followed by `more`, or none if the template refuses them.
[[nodiscard]] ChatPrompt try_render(const ChatTemplate& chat_template,
                                    nlohmann::ordered_json& messages, std::span<const Message> more,
                                    ReasoningField field, const nlohmann::ordered_json& variables,
                                    bool add_generation_prompt = true);

}  // namespace thinbit
