// Anthropic's /v1/messages.

#include <limits>
#include <utility>

#include "server/protocol.h"

namespace thinbit::server {
namespace {

using Kind = ReplyDelta::Kind;

Json text_block(std::string_view text) { return Json::object({{"type", "text"}, {"text", text}}); }

Json thinking_block(std::string_view text) {
  return Json::object({{"type", "thinking"}, {"thinking", text}, {"signature", ""}});
}

/// Arguments that were cut short are no object, and the protocol has no other place for them.
Json tool_use_block(std::string_view name, std::string_view arguments) {
  return Json::object(
      {{"type", "tool_use"},
       {"id", random_id("toolu_")},
       {"name", name},
       {"input", is_valid_json(arguments) ? Json::raw(arguments) : Json::object()}});
}

const char* name_of(StopReason reason) {
  switch (reason) {
    case StopReason::kEndOfTurn:
      break;
    case StopReason::kStopString:
      return "stop_sequence";
    case StopReason::kToolCalls:
      return "tool_use";
    case StopReason::kLength:
      return "max_tokens";
    case StopReason::kContextFull:
      return "model_context_window_exceeded";
  }
  return "end_turn";
}

Json describe_stop(const FinishedChoice& choice) {
  return Json::object(
      {{"stop_reason", name_of(choice.stop_reason)}, {"stop_sequence", choice.reply.stop}});
}

/// Here the cached tokens are not part of the input tokens.
Json describe_usage(const Usage& usage) {
  return Json::object({{"input_tokens", usage.prompt - usage.cached},
                       {"cache_read_input_tokens", usage.cached},
                       {"cache_creation_input_tokens", 0},
                       {"output_tokens", usage.generated}});
}

class MessageWriter final : public ResponseWriter {
 public:
  explicit MessageWriter(std::string model) : model_(std::move(model)) {}

  Json whole(const Result& result) override {
    const Reply& reply = result.choices.front().reply;
    Json blocks = Json::array();
    if (!reply.reasoning.empty()) blocks.push(thinking_block(reply.reasoning));
    if (!reply.content.empty()) blocks.push(text_block(reply.content));
    for (const ToolCall& call : reply.tool_calls) {
      blocks.push(tool_use_block(call.name, call.arguments));
    }
    return message(describe_stop(result.choices.front()), blocks, result.usage)
        .add("timings", result.usage.timings());
  }

  void begin(const Usage& usage, std::string& out) override {
    const Json unfinished = Json::object({{"stop_reason", {}}, {"stop_sequence", {}}});
    write_event(out, "message_start",
                Json::object({{"message", message(unfinished, Json::array(), usage)}}));
  }

  void advance(const Progress& progress, const Usage& /*usage*/, std::string& out) override {
    for (const ReplyDelta& delta : progress.deltas) {
      if (delta.kind == Kind::kToolCall) {
        open_block(Kind::kToolArguments, tool_use_block(delta.text, "{}"), out);
      } else if (delta.kind == Kind::kToolArguments) {
        write_delta("input_json_delta", "partial_json", delta.text, out);
      } else if (delta.kind == Kind::kReasoning) {
        if (open_ != delta.kind) open_block(delta.kind, thinking_block(""), out);
        write_delta("thinking_delta", "thinking", delta.text, out);
      } else {
        if (open_ != delta.kind) open_block(delta.kind, text_block(""), out);
        write_delta("text_delta", "text", delta.text, out);
      }
    }
  }

  void end(const Result& result, std::string& out) override {
    close_block(out);
    write_event(out, "message_delta",
                Json::object({{"delta", describe_stop(result.choices.front())},
                              {"usage", describe_usage(result.usage)},
                              {"timings", result.usage.timings()}}));
    write_event(out, "message_stop", Json::object());
  }

  void fail(const ApiError& error, std::string& out) override {
    out += "event: error\n";
    write_event(out, error.json(Dialect::kAnthropic));
  }

  [[nodiscard]] std::string heartbeat() const override {
    std::string ping;
    write_event(ping, "ping", Json::object());
    return ping;
  }

 private:
  [[nodiscard]] Json message(Json stop, const Json& blocks, const Usage& usage) const {
    stop.add("id", random_id("msg_")).add("type", "message").add("role", "assistant");
    return stop.add("model", model_).add("content", blocks).add("usage", describe_usage(usage));
  }

  void open_block(Kind kind, const Json& block, std::string& out) {
    close_block(out);
    open_ = kind;
    write_event(out, "content_block_start",
                Json::object({{"index", index_}, {"content_block", block}}));
  }

  void write_delta(std::string_view type, std::string_view key, std::string_view text,
                   std::string& out) const {
    const Json delta = Json::object({{"type", type}, {key, text}});
    write_event(out, "content_block_delta", Json::object({{"index", index_}, {"delta", delta}}));
  }

  void close_block(std::string& out) {
    if (!std::exchange(open_, std::nullopt)) return;
    write_event(out, "content_block_stop", Json::object({{"index", index_++}}));
  }

  std::string model_;
  std::optional<Kind> open_;  // the deltas that the open block takes
  std::size_t index_ = 0;
};

/// Claude Code starts its system prompt with a line that differs in every request, and so would
/// defeat the prefix cache. It is meant for Anthropic's billing, not for the model.
std::string without_billing_line(std::string text) {
  if (!text.starts_with("x-anthropic-billing-header:")) return text;
  return text.erase(0, text.find_first_not_of('\n', text.find('\n')));
}

/// The results of tools come inside a user's message, but templates want a message for each.
void read_message(const Field& field, std::vector<Message>& messages) {
  Message message{.role = read_role(field["role"])};
  const Field content = field["content"];
  if (!content.is_array()) {
    message.content = content.string();
    return messages.push_back(std::move(message));
  }
  bool has_results = false;
  for (const Field& block : content.items()) {
    const std::string type = block["type"].string();
    if (type == "text") {
      // An agent's reminder is no new question, before which a template would drop the reasoning.
      const std::string text = block["text"].string();
      const bool is_reminder = has_results && text.starts_with("<system-reminder>");
      append_text(is_reminder ? messages.back().content : message.content, text);
    } else if (type == "thinking") {
      append_text(message.reasoning, block["thinking"].string());
    } else if (type == "tool_use") {
      message.tool_calls.push_back(
          {block["id"].string(), block["name"].string(), block["input"].object_text()});
    } else if (type == "tool_result") {
      has_results = true;
      const char* mark = block["is_error"].boolean_or(false) ? "Error: " : "";
      messages.push_back({.role = "tool",
                          .content = mark + read_tool_result(block["content"]),
                          .tool_call_id = block["tool_use_id"].string()});
    } else if (type != "redacted_thinking") {
      block.reject(fmt::format("has type '{:.40}', but this server takes only text", type));
    }
  }
  if (!has_results || !message.content.empty()) messages.push_back(std::move(message));
}

Tool read_custom_tool(const Field& tool) {
  if (tool["type"].string_or("custom") != "custom") {
    tool["type"].reject("must be custom: this server has no tools of its own");
  }
  return {.name = tool["name"].string(),
          .description = tool["description"].string_or(""),
          .parameters = tool["input_schema"].object_text(),
          .strict = tool["strict"].boolean_or(false)};
}

ToolChoice read_choice_of_tool(const Field& choice) {
  using enum ToolChoice::Kind;
  const bool parallel = !choice["disable_parallel_tool_use"].boolean_or(false);
  const std::string type = choice ? choice["type"].string() : "auto";
  if (type == "auto") return {kAuto, "", parallel};
  if (type == "none") return {kNone, "", parallel};
  if (type == "any") return {kRequired, "", parallel};
  if (type == "tool") return {kNamed, choice["name"].string(), parallel};
  choice["type"].reject("must be auto, any, tool or none");
}

void read_thinking(const Field& body, ChatSettings& settings) {
  const Field thinking = body["thinking"];
  if (!thinking) {
    // Clients that do not ask for it take the first block for text.
    const Field variables = body["chat_template_kwargs"];
    if (!settings.effort && !variables["enable_thinking"] && !variables["reasoning_effort"]) {
      settings.thinking = false;
    }
    return;
  }
  const std::string type = thinking["type"].string();
  if (type != "enabled" && type != "adaptive" && type != "disabled") {
    thinking["type"].reject("must be enabled, adaptive or disabled");
  }
  settings.thinking = type != "disabled";
  if (type == "disabled") return;
  if (const auto effort = read_effort(body["output_config"]["effort"])) settings.effort = effort;
  if (const Field budget = thinking["budget_tokens"]) {
    settings.thinking_budget = budget.integer(0, std::numeric_limits<std::int32_t>::max());
  }
}

}  // namespace

Translation translate_message(const Field& body, const ModelView& model) {
  refuse_if_set(body["mcp_servers"]);
  Order order = read_common_fields(body);
  Conversation& conversation = order.conversation;
  if (std::string system = without_billing_line(read_text(body["system"])); !system.empty()) {
    conversation.messages.push_back({.role = "system", .content = std::move(system)});
  }
  const std::vector<Field> messages = body["messages"].items();
  if (messages.empty()) body["messages"].reject("must hold at least one message");
  for (const Field& message : messages) read_message(message, conversation.messages);
  conversation.continue_last_message = conversation.messages.back().tool_calls.empty();

  for (const Field& tool : body["tools"].items()) {
    conversation.tools.push_back(read_custom_tool(tool));
  }
  conversation.tool_choice = read_choice_of_tool(body["tool_choice"]);
  conversation.response_format =
      read_response_format(body["output_config"]["format"].otherwise(body["output_format"]));
  read_thinking(body, conversation.settings);
  return {std::move(order), std::make_unique<MessageWriter>(model.name)};
}

}  // namespace thinbit::server
