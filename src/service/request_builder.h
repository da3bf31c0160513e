#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "chat/chat_model.h"
#include "engine/request.h"
#include "model/model_file.h"
#include "service/image_prompt.h"
#include "service/infill.h"

namespace thinbit {

using RawPrompt = std::variant<std::string, std::vector<TokenId>, PromptPieces>;

/// What a command, an HTTP client or a caller of the library wants generated.
struct GenerationRequest {
  /// If there are `raw_prompts`, only the stop strings, response format and cache scope are read.
  Conversation conversation;
  std::vector<RawPrompt> raw_prompts;
  bool add_bos = true;      ///< whether a raw text gets BOS, if the model's texts begin with one
  std::size_t choices = 1;  ///< replies to each prompt
  std::optional<std::size_t> max_tokens;
  SamplingChoices sampling;
  std::vector<LogitBias> logit_bias;
  bool logprobs = false;
  std::vector<TokenId> stop_tokens;
  bool ignore_eos = false;
  bool use_cache = true;
};

/// What applies to every request for one model, unless the request sets it itself.
struct RequestDefaults {
  SamplingChoices sampling;
  std::size_t max_tokens = kUnlimited;
  bool use_cache = true;
  ChatSettings chat;
  std::optional<std::string> chat_template;  ///< Jinja source, in place of the model's own
  std::string template_advice;               ///< ends the error for a chat with no usable template
  ImageReader* images = nullptr;  ///< null if the model takes none; it outlives all requests
};

/// A GenerationRequest that is ready for the engine.
struct PreparedRequest {
  std::vector<Request> requests;     ///< one for each choice, those of a prompt in a row
  std::vector<ReplyParser> parsers;  ///< one for each of `requests`
  std::size_t prompt_tokens = 0;     ///< counting each prompt once
  std::vector<std::string> prompt_texts;
  std::vector<std::string> warnings;  ///< these quote no prompt, so they may be logged
};

/// The one way from a conversation or a raw prompt to the engine's requests: it holds a model's
/// tokenizer, chat template and defaults. Threads may share one.
class RequestBuilder {
 public:
  /// Sees a prompt before it is copied for each choice, and may throw to refuse it.
  using PromptCheck = std::function<void(std::span<const TokenId>)>;

  /// Takes the chat template from `defaults`, or else from `file`. A model whose template is absent
  /// or broken can still continue a raw prompt, so neither is an error here.
  RequestBuilder(Tokenizer tokenizer, RequestDefaults defaults, const ModelFile* file = nullptr);

  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] const RequestDefaults& defaults() const { return defaults_; }
  [[nodiscard]] const InfillFormat& infill() const { return infill_; }
  [[nodiscard]] const std::string& template_source() const { return template_source_; }
  [[nodiscard]] bool can_chat() const { return chat_.has_value(); }
  /// Fails, with the cause and the advice, unless can_chat().
  [[nodiscard]] const ChatModel& chat() const;
  /// Fails if the template is broken, but not if there is none.
  void check_template() const;

  /// The prompt alone. Of images it reads only the sizes.
  [[nodiscard]] PreparedChat render(const Conversation& conversation,
                                    const EncodeLimits& limits = {}) const;
  /// Renders, tokenises and compiles schemas, which may take long. Every Error from this is the
  /// request's fault. Engine::check has yet to see the result.
  [[nodiscard]] PreparedRequest build(const GenerationRequest& asked,
                                      const EncodeLimits& limits = {},
                                      const PromptCheck& check = {}) const;

 private:
  [[nodiscard]] ImagePrompt images_of(const Conversation& conversation) const;

  Tokenizer tokenizer_;
  RequestDefaults defaults_;
  CompletionModel completions_;
  InfillFormat infill_;
  std::optional<ChatModel> chat_;
  std::string template_source_;
  std::optional<std::string> template_error_;
};

}  // namespace thinbit
