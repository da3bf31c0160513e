#include "chat/history.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "chat/dialects/generic.h"
#include "formats/diagnostics.h"

namespace thinbit {
namespace {

std::string_view known_role(std::string_view role, std::size_t index) {
  if (role == "developer") return "system";
  if (role == "function" || role == "ipython") return "tool";
  if (role == "system" || role == "user" || role == "assistant" || role == "tool") return role;
  fail("messages[{}] has the role '{}'; the roles are system, developer, user, assistant and tool",
       index, printable(role));
}

/// Gives each call a message of its own, followed by its result.
std::vector<Message> serialise_calls(std::vector<Message> messages) {
  std::vector<Message> serial;
  for (std::size_t at = 0; at < messages.size();) {
    Message turn = std::move(messages[at++]);
    if (turn.tool_calls.empty()) {
      serial.push_back(std::move(turn));
      continue;
    }
    std::vector<ToolCall> calls = std::exchange(turn.tool_calls, {});
    std::size_t results_end = at;
    while (results_end < messages.size() && messages[results_end].role == "tool") ++results_end;
    for (ToolCall& call : calls) {
      std::size_t result = at;
      while (result < results_end && messages[result].tool_call_id != call.id) ++result;
      turn.tool_calls.push_back(std::move(call));
      serial.push_back(std::exchange(turn, {.role = "assistant"}));
      if (result == results_end) continue;
      std::swap(messages[at], messages[result]);
      serial.push_back(std::move(messages[at++]));
    }
  }
  return serial;
}

/// Numbers the ids in the order of their first use, so that a longer conversation keeps them.
void shorten_ids(std::vector<Message>& messages) {
  std::map<std::string, std::size_t> numbers;
  const auto shorten = [&](std::string& id) {
    id = fmt::format("{:09}", numbers.try_emplace(id, numbers.size()).first->second);
  };
  for (Message& message : messages) {
    for (ToolCall& call : message.tool_calls) shorten(call.id);
    if (message.role == "tool") shorten(message.tool_call_id);
  }
}

void append_paragraph(std::string& text, std::string_view paragraph) {
  text.append(text.empty() ? "" : "\n\n").append(paragraph);
}

/// Clients that keep reasoning in the content send it back there.
void separate_reasoning(Message& message) {
  if (!message.reasoning.empty() || !message.content.starts_with(kThinkOpen)) return;
  const std::string raw = message.content.substr(kThinkOpen.size());
  const std::size_t end = std::min(raw.find(kThinkClose), raw.size());
  const std::size_t answer = raw.find_first_not_of('\n', end + kThinkClose.size());
  message.reasoning = trim_spaces(std::string_view(raw).substr(0, end));
  message.content = raw.substr(std::min(answer, raw.size()));
}

/// Whether the template would refuse `message` after `last`, or misread it.
bool must_join(const Message& last, const Message& message, const TemplateTraits& traits) {
  if (message.role == "user") {
    return (last.role == "user" && !traits.repeated_user) ||
           (last.role == "tool" && !traits.user_after_result);
  }
  return message.role == "assistant" && last.role == "assistant" && last.tool_calls.empty() &&
         !traits.repeated_assistant;
}

}  // namespace

std::vector<Message> normalise_history(std::span<const Message> messages,
                                       const TemplateTraits& traits) {
  std::vector<Message> history;
  bool is_leading = true;
  for (std::size_t index = 0; index < messages.size(); ++index) {
    Message message = messages[index];
    message.role = std::string(known_role(message.role, index));
    if (!message.tool_calls.empty() && message.role != "assistant") {
      fail("messages[{}] has tool calls, but is not the assistant's", index);
    }
    if (traits.reasoning && message.role == "assistant") separate_reasoning(message);
    if (traits.dialect->is_generic) write_tools_as_text(message);
    if (!traits.content_with_reasoned_calls && !message.tool_calls.empty() &&
        !message.content.empty()) {
      append_paragraph(message.reasoning, std::exchange(message.content, {}));
    }
    is_leading &= message.role == "system";
    bool joins = is_leading;
    if (message.role == "system" && !(is_leading ? traits.system : traits.late_system)) {
      // As a user's it would count as a new question, and templates drop the reasoning before one.
      joins |= !history.empty() && history.back().role == "tool";
      message.role = "user";
    }
    if (history.empty() || !(joins || must_join(history.back(), message, traits))) {
      history.push_back(std::move(message));
      continue;
    }
    Message& last = history.back();
    last.content.append("\n\n").append(message.content);
    if (!message.reasoning.empty()) append_paragraph(last.reasoning, message.reasoning);
    last.tool_calls = std::move(message.tool_calls);
  }
  if (!traits.long_ids) shorten_ids(history);
  if (traits.parallel_calls) return history;
  return serialise_calls(std::move(history));
}

void add_tool_list(std::span<const Tool> tools, const TemplateTraits& traits,
                   std::vector<Message>& history) {
  if (tools.empty() || history.empty()) return;
  const char* const role = traits.system ? "system" : "user";
  if (history[0].role != role) history.insert(history.begin(), {role});
  std::string& content = history[0].content;
  std::string list = describe_tools(tools, *traits.dialect);
  if (!traits.system) std::swap(content, list);  // the user's question stays last
  append_paragraph(content, list);
}

}  // namespace thinbit
