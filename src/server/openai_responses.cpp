// OpenAI's /v1/responses, without stored state: each request brings its whole conversation.

#include <algorithm>
#include <utility>

#include "server/protocol.h"

namespace thinbit::server {
namespace {

using Kind = ReplyDelta::Kind;

/// Reasoning, a message or a call: one element of a response's output.
struct Item {
  Kind kind;
  std::string id;
  std::string text;  ///< of a call, its arguments
  std::string name;
  std::string call_id;
  Json logprobs = Json::array();

  [[nodiscard]] Json part() const {
    if (kind == Kind::kReasoning) return Json::object({{"type", "reasoning_text"}, {"text", text}});
    return Json::object({{"type", "output_text"},
                         {"text", text},
                         {"annotations", Json::array()},
                         {"logprobs", logprobs}});
  }

  [[nodiscard]] Json json(std::string_view status) const {
    Json item = Json::object({{"id", id}, {"status", status}});
    if (kind == Kind::kToolCall) {
      item.add("type", "function_call").add("call_id", call_id).add("name", name);
      return item.add("arguments", text);
    }
    item.add("content", text.empty() ? Json::array() : Json::array({part()}));
    if (kind == Kind::kReasoning)
      return item.add("type", "reasoning").add("summary", Json::array());
    return item.add("type", "message").add("role", "assistant");
  }

  /// The start of the names of the events that carry its text.
  [[nodiscard]] std::string topic() const {
    if (kind == Kind::kToolCall) return "response.function_call_arguments";
    return kind == Kind::kReasoning ? "response.reasoning_text" : "response.output_text";
  }
};

class ItemWriter final : public ResponseWriter {
 public:
  ItemWriter(Json head, Tokenizer tokenizer, std::size_t top)
      : head_(std::move(head)), tokenizer_(std::move(tokenizer)), top_(top) {}

  Json whole(const Result& result) override {
    const FinishedChoice& choice = result.choices.front();
    const Reply& reply = choice.reply;
    std::string unused;
    if (!reply.reasoning.empty()) add({Kind::kReasoning, reply.reasoning}, {}, unused);
    if (!reply.content.empty()) add({Kind::kContent, reply.content}, choice.scores, unused);
    for (const ToolCall& call : reply.tool_calls) {
      add({Kind::kToolCall, call.name}, {}, unused);
      add({Kind::kToolArguments, call.arguments}, {}, unused);
    }
    return conclude(result, unused);
  }

  void begin(const Usage& /*usage*/, std::string& out) override {
    const Json data = Json::object({{"response", response("in_progress")}});
    emit("response.created", data, out);
    emit("response.in_progress", data, out);
  }

  void advance(const Progress& progress, const Usage& /*usage*/, std::string& out) override {
    std::span<const ScoredToken> scores = progress.scores;
    for (const ReplyDelta& delta : progress.deltas) add(delta, std::exchange(scores, {}), out);
  }

  void end(const Result& result, std::string& out) override {
    const Json data = Json::object({{"response", conclude(result, out)}});
    emit(fmt::format("response.{}", status_of(result)), data, out);
  }

  void fail(const ApiError& error, std::string& out) override {
    close_item("incomplete", out);
    const Json cause = Json::object({{"code", "server_error"}, {"message", error.what()}});
    emit("response.failed", Json::object({{"response", response("failed", cause)}}), out);
  }

 private:
  static std::string_view status_of(const Result& result) {
    return is_cut_short(result.choices.front().stop_reason) ? "incomplete" : "completed";
  }

  [[nodiscard]] Json response(std::string_view status, const Json& error = {}) const {
    const Json why = Json::object({{"reason", "max_output_tokens"}});
    Json result = head_;
    result.add("status", status).add("error", error).add("output", output_);
    return result.add("incomplete_details", status == "incomplete" ? why : Json());
  }

  Json conclude(const Result& result, std::string& out) {
    close_item(status_of(result), out);
    const Usage& usage = result.usage;
    const Json cache = Json::object({{"cached_tokens", usage.cached}, {"cache_write_tokens", 0}});
    const Json counts = Json::object(
        {{"input_tokens", usage.prompt},
         {"input_tokens_details", cache},
         {"output_tokens", usage.generated},
         {"output_tokens_details", Json::object({{"reasoning_tokens", usage.reasoning}})},
         {"total_tokens", usage.prompt + usage.generated}});
    return response(status_of(result)).add("usage", counts).add("timings", usage.timings());
  }

  void emit(std::string_view type, Json data, std::string& out) {
    write_event(out, type, data.add("sequence_number", events_++));
  }

  /// The members of an event that say where its text belongs.
  [[nodiscard]] Json place() const {
    Json data = Json::object({{"item_id", item_->id}, {"output_index", items_}});
    if (item_->kind != Kind::kToolCall) data.add("content_index", 0);
    return data;
  }

  void open_item(const ReplyDelta& delta, std::string& out) {
    close_item("completed", out);
    if (delta.kind == Kind::kToolCall) {
      item_ = {delta.kind, random_id("fc_"), "", delta.text, random_id("call_")};
    } else {
      item_ = {delta.kind, random_id(delta.kind == Kind::kReasoning ? "rs_" : "msg_")};
    }
    emit("response.output_item.added",
         Json::object({{"output_index", items_}, {"item", item_->json("in_progress")}}), out);
    if (delta.kind != Kind::kToolCall) {
      emit("response.content_part.added", place().add("part", item_->part()), out);
    }
  }

  void add(const ReplyDelta& delta, std::span<const ScoredToken> scores, std::string& out) {
    if (delta.kind == Kind::kToolCall) return open_item(delta, out);
    const Kind kind = delta.kind == Kind::kToolArguments ? Kind::kToolCall : delta.kind;
    if (!item_ || item_->kind != kind) open_item({kind, ""}, out);
    item_->text += delta.text;
    Json data = place().add("delta", delta.text);
    if (kind == Kind::kContent) {
      Json logprobs = Json::array();
      for (const ScoredToken& score : scores) {
        const Json entry = describe_score(score, top_, tokenizer_);
        logprobs.push(entry);
        item_->logprobs.push(entry);
      }
      data.add("logprobs", logprobs);
    }
    emit(item_->topic() + ".delta", std::move(data), out);
  }

  void close_item(std::string_view status, std::string& out) {
    if (!item_) return;
    if (item_->kind == Kind::kToolCall) {
      emit(item_->topic() + ".done", place().add("name", item_->name).add("arguments", item_->text),
           out);
    } else {
      Json data = place().add("text", item_->text);
      if (item_->kind == Kind::kContent) data.add("logprobs", item_->logprobs);
      emit(item_->topic() + ".done", std::move(data), out);
      emit("response.content_part.done", place().add("part", item_->part()), out);
    }
    const Json item = item_->json(status);
    emit("response.output_item.done", Json::object({{"output_index", items_++}, {"item", item}}),
         out);
    output_.push(item);
    item_.reset();
  }

  Json head_;
  Tokenizer tokenizer_;
  std::size_t top_;
  std::size_t events_ = 0;
  Json output_ = Json::array();
  std::size_t items_ = 0;     // in output_
  std::optional<Item> item_;  // under way
};

/// One turn of the assistant arrives as several items in a row.
Message& assistant_turn(std::vector<Message>& messages) {
  if (messages.empty() || messages.back().role != "assistant") {
    messages.push_back({.role = "assistant"});
  }
  return messages.back();
}

void read_item(const Field& item, std::vector<Message>& messages) {
  const std::string type = item["type"].string_or("message");
  if (type == "message") {
    const std::string role = read_role(item["role"]);
    if (role != "assistant") messages.push_back({.role = role});
    Message& message = role == "assistant" ? assistant_turn(messages) : messages.back();
    if (!item["content"]) item["content"].reject("is required");
    append_text(message.content, read_text(item["content"]));
  } else if (type == "reasoning") {
    append_text(assistant_turn(messages).reasoning,
                read_text(item["content"].otherwise(item["summary"])));
  } else if (type == "function_call") {
    assistant_turn(messages).tool_calls.push_back(
        {item["call_id"].string(), item["name"].string(), item["arguments"].string_or("")});
  } else if (type == "function_call_output") {
    messages.push_back({.role = "tool",
                        .content = read_tool_result(item["output"]),
                        .tool_call_id = item["call_id"].string()});
  } else {
    item["type"].reject("must be message, reasoning, function_call or function_call_output");
  }
}

std::vector<Message> read_messages(const Field& body) {
  std::vector<Message> messages;
  if (std::string instructions = body["instructions"].string_or(""); !instructions.empty()) {
    messages.push_back({.role = "system", .content = std::move(instructions)});
  }
  const Field input = body["input"];
  if (input.is_string()) {
    messages.push_back({.role = "user", .content = input.string()});
  } else {
    for (const Field& item : input.items()) read_item(item, messages);
  }
  if (!input || messages.empty()) input.reject("is required");
  return messages;
}

}  // namespace

Translation translate_response(const Field& body, const ModelView& model) {
  for (const char* key : {"previous_response_id", "conversation", "prompt", "background"}) {
    refuse_if_set(body[key], "nothing is stored, so send the whole conversation as input");
  }
  refuse_if_set(body["response_format"], "use text.format");
  Order order = read_common_fields(body);
  const std::size_t top = body["top_logprobs"] ? body["top_logprobs"].integer(0, kTopLogprobs) : 0;
  order.logprobs = top > 0 || std::ranges::any_of(body["include"].items(), [](const Field& item) {
                     return item.string() == "message.output_text.logprobs";
                   });

  Conversation& conversation = order.conversation;
  conversation.messages = read_messages(body);
  conversation.tool_choice = read_tool_choice(body);
  conversation.response_format = read_response_format(body["text"]["format"]);
  if (const auto effort = read_effort(body["reasoning"]["effort"])) {
    conversation.settings.effort = effort;
  }
  // Agents offer hosted tools such as web_search unasked, and work well without them.
  Json tools = Json::array();
  for (const Field& tool : body["tools"].items()) {
    if (const std::string type = tool["type"].string(); type == "function") {
      conversation.tools.push_back(read_tool(tool));
      tools.push(tool.json());
    } else if (order.warnings.empty()) {
      order.warnings.push_back(
          fmt::format("only functions are offered to the model, not {:.42}", Json(type).text()));
    }
  }

  Json head = Json::object(
      {{"id", random_id("resp_")},
       {"object", "response"},
       {"created_at", unix_time()},
       {"model", model.name},
       {"store", false},
       {"tools", tools},
       {"tool_choice", body["tool_choice"] ? body["tool_choice"].json() : Json("auto")},
       {"parallel_tool_calls", conversation.tool_choice.parallel}});
  for (const char* key : {"instructions", "max_output_tokens", "metadata", "reasoning",
                          "temperature", "text", "top_p"}) {
    head.add(key, body[key].json());
  }
  return {std::move(order), std::make_unique<ItemWriter>(std::move(head), model.tokenizer, top)};
}

}  // namespace thinbit::server
