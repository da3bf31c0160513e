// OpenAI's /v1/chat/completions and /v1/completions, which share the frame around their choices.

#include <algorithm>
#include <utility>

#include "base/utf8.h"
#include "server/protocol.h"
#include "text/text_decoder.h"

namespace thinbit::server {
namespace {

Json finish_reason(std::optional<StopReason> reason) {
  if (!reason) return {};
  if (*reason == StopReason::kToolCalls) return "tool_calls";
  return is_cut_short(*reason) ? "length" : "stop";
}

Json describe_usage(const Usage& usage) {
  return Json::object(
      {{"prompt_tokens", usage.prompt},
       {"completion_tokens", usage.generated},
       {"total_tokens", usage.prompt + usage.generated},
       {"prompt_tokens_details", Json::object({{"cached_tokens", usage.cached}})},
       {"completion_tokens_details", Json::object({{"reasoning_tokens", usage.reasoning}})}});
}

std::size_t read_choices(const Field& body) {
  return body["n"] ? body["n"].integer(1, kMaxChoices) : 1;
}

class ChoicesWriter : public ResponseWriter {
 public:
  struct Names {
    std::string_view id_prefix;
    std::string_view whole;
    std::string_view chunk;
  };

  ChoicesWriter(const Field& body, const ModelView& model, const Names& names)
      : names_(names),
        head_(Json::object(
            {{"id", random_id(names.id_prefix)}, {"created", unix_time()}, {"model", model.name}})),
        include_usage_(body["stream_options"]["include_usage"].boolean_or(false)),
        timings_per_token_(body["timings_per_token"].boolean_or(false)) {}

  Json whole(const Result& result) final {
    Json choices = Json::array();
    for (std::size_t i = 0; i < result.choices.size(); ++i) {
      const FinishedChoice& choice = result.choices[i];
      choices.push(label(whole_choice(i, choice), i, choice.stop_reason));
    }
    return frame(names_.whole, choices)
        .add("usage", describe_usage(result.usage))
        .add("timings", result.usage.timings());
  }

  void end(const Result& result, std::string& out) final {
    if (include_usage_) {
      write_event(out, frame(names_.chunk, Json::array())
                           .add("usage", describe_usage(result.usage))
                           .add("timings", result.usage.timings()));
    }
    out += "data: [DONE]\n\n";
  }

  void fail(const ApiError& error, std::string& out) final {
    write_event(out, error.json(Dialect::kOpenAi));
  }

 protected:
  virtual Json whole_choice(std::size_t index, const FinishedChoice& choice) = 0;

  void write_chunk(std::size_t index, Json choice, std::optional<StopReason> stop_reason,
                   const Usage& usage, std::string& out) const {
    Json chunk = frame(names_.chunk, Json::array({label(std::move(choice), index, stop_reason)}));
    if (include_usage_) chunk.add("usage", {});
    if (stop_reason || (timings_per_token_ && usage.generated > 0)) {
      chunk.add("timings", usage.timings());
    }
    write_event(out, chunk);
  }

 private:
  static Json label(Json choice, std::size_t index, std::optional<StopReason> stop_reason) {
    choice.add("index", index).add("finish_reason", finish_reason(stop_reason));
    return choice;
  }

  [[nodiscard]] Json frame(std::string_view object, const Json& choices) const {
    Json result = head_;
    result.add("object", object).add("choices", choices);
    return result;
  }

  Names names_;
  Json head_;
  bool include_usage_;
  bool timings_per_token_;
};

class ChatWriter final : public ChoicesWriter {
 public:
  ChatWriter(const Field& body, const ModelView& model, const Order& order)
      : ChoicesWriter(body, model, {"chatcmpl-", "chat.completion", "chat.completion.chunk"}),
        tokenizer_(model.tokenizer),
        choices_(order.choices),
        logprobs_(order.logprobs),
        top_(body["top_logprobs"] ? body["top_logprobs"].integer(0, kTopLogprobs) : 0) {
    if (top_ > 0 && !logprobs_) body["top_logprobs"].reject("needs logprobs to be true");
  }

  void begin(const Usage& usage, std::string& out) override {
    const Json opening = Json::object({{"role", "assistant"}, {"content", ""}});
    for (std::size_t i = 0; i < choices_; ++i) write_chunk(i, piece(opening, {}), {}, usage, out);
  }

  void advance(const Progress& progress, const Usage& usage, std::string& out) override {
    std::span<const ScoredToken> scores = progress.scores;
    for (const ReplyDelta& delta : progress.deltas) {
      write_chunk(progress.choice, piece(describe_delta(delta), std::exchange(scores, {})), {},
                  usage, out);
    }
    if (progress.stop_reason) {
      write_chunk(progress.choice, piece(Json::object(), scores), progress.stop_reason, usage, out);
    }
  }

 private:
  static Json describe_call(std::string_view name, std::string_view arguments) {
    return Json::object({{"id", random_id("call_")},
                         {"type", "function"},
                         {"function", Json::object({{"name", name}, {"arguments", arguments}})}});
  }

  static Json describe_delta(const ReplyDelta& delta) {
    using Kind = ReplyDelta::Kind;
    if (delta.kind == Kind::kContent) return Json::object({{"content", delta.text}});
    if (delta.kind == Kind::kReasoning) return Json::object({{"reasoning_content", delta.text}});
    Json call = delta.kind == Kind::kToolCall
                    ? describe_call(delta.text, "")
                    : Json::object({{"function", Json::object({{"arguments", delta.text}})}});
    return Json::object({{"tool_calls", Json::array({call.add("index", delta.call)})}});
  }

  [[nodiscard]] Json describe_logprobs(std::span<const ScoredToken> scores) const {
    Json list = Json::array();
    for (const ScoredToken& score : scores) list.push(describe_score(score, top_, tokenizer_));
    return Json::object({{"content", list}});
  }

  [[nodiscard]] Json piece(const Json& delta, std::span<const ScoredToken> scores) const {
    Json choice = Json::object({{"delta", delta}});
    if (!scores.empty()) choice.add("logprobs", describe_logprobs(scores));
    return choice;
  }

  Json whole_choice(std::size_t /*index*/, const FinishedChoice& choice) override {
    const Reply& reply = choice.reply;
    const bool only_calls = reply.content.empty() && !reply.tool_calls.empty();
    Json message =
        Json::object({{"role", "assistant"}, {"content", only_calls ? Json() : reply.content}});
    if (!reply.reasoning.empty()) message.add("reasoning_content", reply.reasoning);
    if (!reply.tool_calls.empty()) {
      Json calls = Json::array();
      for (const ToolCall& call : reply.tool_calls) {
        calls.push(describe_call(call.name, call.arguments));
      }
      message.add("tool_calls", calls);
    }
    return Json::object({{"message", message},
                         {"logprobs", logprobs_ ? describe_logprobs(choice.scores) : Json()}});
  }

  Tokenizer tokenizer_;
  std::size_t choices_;
  bool logprobs_;
  std::size_t top_;
};

class TextWriter final : public ChoicesWriter {
 public:
  TextWriter(const Field& body, const ModelView& model, const Order& order)
      : ChoicesWriter(body, model, {"cmpl-", "text_completion", "text_completion"}),
        tokenizer_(model.tokenizer),
        choices_per_prompt_(order.choices),
        offsets_(order.choices * order.raw_prompts.size()) {
    if (order.logprobs) top_ = body["logprobs"].integer(0, kTopLogprobs);
    const bool echo = body["echo"].boolean_or(false);
    if (echo && order.logprobs) body["echo"].reject("cannot give the logprobs of a prompt");
    for (const RawPrompt& prompt : order.raw_prompts) echoes_.push_back(echo ? spell(prompt) : "");
  }

  void begin(const Usage& usage, std::string& out) override {
    for (std::size_t i = 0; i < offsets_.size(); ++i) {
      if (!echo_of(i).empty()) write_chunk(i, piece(i, echo_of(i), {}), {}, usage, out);
    }
  }

  void advance(const Progress& progress, const Usage& usage, std::string& out) override {
    std::string text;
    for (const ReplyDelta& delta : progress.deltas) text += delta.text;
    write_chunk(progress.choice, piece(progress.choice, text, progress.scores),
                progress.stop_reason, usage, out);
  }

 private:
  [[nodiscard]] std::string spell(const RawPrompt& prompt) const {
    if (const auto* text = std::get_if<std::string>(&prompt)) return *text;
    TextDecoder decoder(tokenizer_);
    std::string text;
    for (const TokenId token : std::get<std::vector<TokenId>>(prompt)) text += decoder.push(token);
    return text + decoder.flush();
  }

  [[nodiscard]] const std::string& echo_of(std::size_t choice) const {
    return echoes_[choice / choices_per_prompt_];
  }

  /// Parts of characters are written as OpenAI writes them, so that they stay distinct as keys.
  [[nodiscard]] std::string name_of(TokenId token) const {
    const std::string_view bytes = tokenizer_.bytes(token);
    if (!find_invalid_utf8(bytes)) return std::string(bytes);
    std::string name = "bytes:";
    for (const char byte : bytes)
      name += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    return name;
  }

  Json describe_logprobs(std::span<const ScoredToken> scores, std::size_t& offset) const {
    Json tokens = Json::array();
    Json chosen = tokens;
    Json tops = tokens;
    Json offsets = tokens;
    for (const auto& [token, logprobs] : scores) {
      tokens.push(name_of(token));
      chosen.push(logprobs.chosen);
      Json others = Json::object();
      for (const Logprobs::Entry& other : likeliest(logprobs, *top_)) {
        others.add(name_of(other.token), other.logprob);
      }
      tops.push(others);
      offsets.push(offset);
      const auto starts_character = [](char byte) { return (byte & 0xC0) != 0x80; };
      offset += std::ranges::count_if(tokenizer_.bytes(token), starts_character);
    }
    return Json::object({{"tokens", tokens},
                         {"token_logprobs", chosen},
                         {"top_logprobs", tops},
                         {"text_offset", offsets}});
  }

  Json piece(std::size_t index, std::string_view text, std::span<const ScoredToken> scores) {
    return Json::object(
        {{"text", text}, {"logprobs", top_ ? describe_logprobs(scores, offsets_[index]) : Json()}});
  }

  Json whole_choice(std::size_t index, const FinishedChoice& choice) override {
    return piece(index, echo_of(index) + choice.reply.content, choice.scores);
  }

  Tokenizer tokenizer_;
  std::size_t choices_per_prompt_;
  std::vector<std::size_t> offsets_;  // the characters of each choice so far
  std::optional<std::size_t> top_;
  std::vector<std::string> echoes_;
};

Message read_message(const Field& field) {
  const std::string role = read_role(field["role"]);
  Message message{
      .role = role,
      .content = (role == "tool" ? read_tool_result : read_text)(field["content"]),
      .reasoning = field["reasoning_content"].otherwise(field["reasoning"]).string_or(""),
      .tool_call_id = field["tool_call_id"].string_or("")};
  if (!field["content"] && message.role != "assistant") field["content"].reject("is required");
  for (const Field& call : field["tool_calls"].items()) {
    const Field arguments = call["function"]["arguments"];
    message.tool_calls.push_back(
        {.id = call["id"].string_or(""),
         .name = call["function"]["name"].string(),
         .arguments = arguments.is_object() ? arguments.object_text() : arguments.string_or("")});
  }
  return message;
}

/// A text, an array of token ids, or an array of either.
std::vector<RawPrompt> read_prompts(const Field& field) {
  if (!field.is_array()) return {field.string()};
  const std::vector<Field> items = field.items();
  if (items.empty() || items.front().is_number()) return {read_tokens(field)};
  std::vector<RawPrompt> prompts;
  prompts.reserve(items.size());
  for (const Field& item : items) {
    prompts.push_back(item.is_array() ? RawPrompt(read_tokens(item)) : item.string());
  }
  return prompts;
}

}  // namespace

Translation translate_chat_completion(const Field& body, const ModelView& model) {
  refuse_if_set(body["functions"], "use tools");
  refuse_if_set(body["audio"]);
  Order order = read_common_fields(body);
  order.choices = read_choices(body);
  order.logprobs = body["logprobs"].boolean_or(false);

  Conversation& conversation = order.conversation;
  for (const Field& item : body["messages"].items()) {
    conversation.messages.push_back(read_message(item));
  }
  if (conversation.messages.empty()) body["messages"].reject("must hold at least one message");
  for (const Field& item : body["tools"].items()) conversation.tools.push_back(read_tool(item));
  conversation.tool_choice = read_tool_choice(body);
  conversation.response_format = read_response_format(body["response_format"]);
  if (const Field schema = body["json_schema"]) {
    if (body["response_format"]) schema.reject("and response_format cannot both be given");
    conversation.response_format = {ResponseFormat::Kind::kJsonSchema, schema.object_text()};
  }
  conversation.continue_last_message =
      body["continue_final_message"].boolean_or(conversation.messages.back().tool_calls.empty());

  auto writer = std::make_unique<ChatWriter>(body, model, order);
  return {std::move(order), std::move(writer)};
}

Translation translate_completion(const Field& body, const ModelView& model) {
  refuse_if_set(body["suffix"]);
  for (const char* key : {"response_format", "json_schema"}) {
    refuse_if_set(body[key], "use /v1/chat/completions");
  }
  Order order = read_common_fields(body);
  order.choices = read_choices(body);
  if (body["best_of"] && std::cmp_greater(body["best_of"].integer(1, kMaxChoices), order.choices)) {
    body["best_of"].reject("is not supported above n");
  }
  const Field logprobs = body["logprobs"];
  order.logprobs = logprobs && (!logprobs.is_boolean() || logprobs.boolean_or(false));
  order.raw_prompts = read_prompts(body["prompt"]);
  if (order.raw_prompts.size() * order.choices > kMaxChoices) {
    body["prompt"].reject(fmt::format("and n ask for more than {} completions", kMaxChoices));
  }

  auto writer = std::make_unique<TextWriter>(body, model, order);
  return {std::move(order), std::move(writer)};
}

}  // namespace thinbit::server
