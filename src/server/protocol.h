#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/reply_progress.h"
#include "model/sampling_choices.h"
#include "server/api_error.h"
#include "server/field.h"
#include "text/reply_parser.h"

// A protocol turns a request's JSON into an Order, and what comes of that back into JSON. All that
// lies between is the same for every protocol.

namespace thinbit::server {

inline constexpr std::size_t kMaxChoices = 128;

using RawPrompt = std::variant<std::string, std::vector<TokenId>>;

/// What a client wants generated.
struct Order {
  /// Its stop strings also apply to `raw_prompts`, which replace the rest of it if there are any.
  Conversation conversation;
  std::vector<RawPrompt> raw_prompts;

  bool stream = false;
  std::size_t choices = 1;  ///< for each prompt
  std::optional<std::size_t> max_tokens;
  SamplingChoices sampling;
  std::optional<std::uint64_t> seed;
  std::vector<LogitBias> logit_bias;
  bool logprobs = false;
  bool ignore_eos = false;
  bool use_cache = true;
  std::vector<std::string> warnings;  ///< for the log
};

struct ScoredToken {
  TokenId token;
  Logprobs logprobs;
};

/// Counts and times of a whole request, so far.
struct Usage {
  std::size_t prompt = 0;
  std::size_t cached = 0;  ///< of those
  std::size_t generated = 0;
  std::size_t reasoning = 0;  ///< of those
  std::size_t drafted = 0;    ///< as in Event, like `accepted`
  std::size_t accepted = 0;
  double first_token_seconds = 0;
  double last_token_seconds = 0;

  /// The first token comes with the prompt, so only the others tell the speed of decoding.
  [[nodiscard]] double tokens_per_second() const;
  /// As llama-server reports them.
  [[nodiscard]] Json timings() const;
};

/// What one token, or the end, added to a choice.
struct Progress {
  std::size_t choice = 0;
  std::span<const ReplyDelta> deltas;
  std::span<const ScoredToken> scores;  ///< of the tokens since the last progress
  std::optional<StopReason> stop_reason;
};

struct FinishedChoice {
  Reply reply;
  StopReason stop_reason = StopReason::kEndOfTurn;
  std::vector<ScoredToken> scores;  ///< empty if they were streamed
};

struct Result {
  std::vector<FinishedChoice> choices;
  Usage usage;
};

/// Words the response to one request: either whole, or as a stream of server-sent events, which the
/// other methods append to `out`.
class ResponseWriter {
 public:
  virtual ~ResponseWriter() = default;

  virtual Json whole(const Result& result) = 0;

  virtual void begin(const Usage& usage, std::string& out) = 0;
  virtual void advance(const Progress& progress, const Usage& usage, std::string& out) = 0;
  virtual void end(const Result& result, std::string& out) = 0;
  virtual void fail(const ApiError& error, std::string& out) = 0;
  /// What a client ignores, but takes for a sign of life.
  [[nodiscard]] virtual std::string heartbeat() const { return ": keep-alive\n\n"; }
};

struct Translation {
  Order order;
  std::unique_ptr<ResponseWriter> writer;
};

/// What a response says of the model.
struct ModelView {
  std::string name;
  Tokenizer tokenizer;
};

Translation translate_chat_completion(const Field& body, const ModelView& model);
Translation translate_completion(const Field& body, const ModelView& model);
Translation translate_response(const Field& body, const ModelView& model);
Translation translate_message(const Field& body, const ModelView& model);

// The rest is what protocols have in common.

/// Reads the fields that every route takes, many of them llama-server's.
Order read_common_fields(const Field& body);
std::optional<ReasoningEffort> read_effort(const Field& field);
std::vector<TokenId> read_tokens(const Field& field);
/// A string, or parts that must all be text.
std::string read_text(const Field& content);
/// The same, but the model is told of a part that is not text. It chose the call, and a refusal
/// would fail every later turn.
std::string read_tool_result(const Field& content);
std::string read_role(const Field& role);

// These take OpenAI's two forms: nested under the name of the type, and flat.
Tool read_tool(const Field& tool);
ToolChoice read_tool_choice(const Field& body);
ResponseFormat read_response_format(const Field& format);

/// Fails if the field asks for something: that is, unless it is empty, false or 0.
void refuse_if_set(const Field& field, std::string_view advice = "");

/// Adds a paragraph.
void append_text(std::string& text, std::string_view more);
std::string random_id(std::string_view prefix);
std::int64_t unix_time();

void write_event(std::string& out, const Json& data);
/// With `type` as the name of the event and as a member of `data`.
void write_event(std::string& out, std::string_view type, Json data);

/// A token with its probability and the `top` likeliest, as OpenAI lists them.
Json describe_score(const ScoredToken& score, std::size_t top, const Tokenizer& tokenizer);
std::span<const Logprobs::Entry> likeliest(const Logprobs& logprobs, std::size_t top);

}  // namespace thinbit::server
