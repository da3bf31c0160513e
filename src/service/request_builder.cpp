#include "service/request_builder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace thinbit {
namespace {

/// Gives a raw prompt the form of a rendered conversation.
PreparedChat encode_raw_prompt(const RawPrompt& raw, const PreparedReply& reply,
                               const Tokenizer& tokenizer, bool add_bos,
                               const EncodeLimits& limits) {
  PreparedChat prompt{reply};
  if (const auto* text = std::get_if<std::string>(&raw)) {
    EncodeOptions options = tokenizer.raw_options(*text);
    options.add_bos &= add_bos;
    options.limits = limits;
    prompt.tokens = tokenizer.encode(*text, options, &prompt.left_out);
    prompt.text = *text;
  } else {
    prompt.tokens = std::get<std::vector<TokenId>>(raw);
  }
  if (prompt.tokens.empty()) fail("the prompt is empty");
  // The last token is always computed, so a repeat of the prompt resumes just before it.
  prompt.snapshots = {prompt.tokens.size() - 1};
  return prompt;
}

/// A request's own bias cannot lift the model's ban on a token.
std::vector<LogitBias> with_bans(std::vector<LogitBias> biases, std::span<const TokenId> banned) {
  std::erase_if(biases, [&](const LogitBias& each) {
    return std::ranges::binary_search(banned, each.token);
  });
  for (const TokenId token : banned) biases.push_back({token, -kMaxBias});
  return biases;
}

}  // namespace

RequestBuilder::RequestBuilder(Tokenizer tokenizer, RequestDefaults defaults, const ModelFile* file)
    : tokenizer_(std::move(tokenizer)), defaults_(std::move(defaults)), completions_(tokenizer_) {
  try {
    std::optional<ChatTemplateSources> sources = defaults_.chat_template;
    if (!sources && file != nullptr) sources = file->chat_templates();
    if (!sources) return;
    chat_.emplace(completions_, *sources, defaults_.chat);
    template_source_ = std::move(sources->plain);
  } catch (const Error& error) {
    template_error_ = error.what();
  }
}

const ChatModel& RequestBuilder::chat() const {
  if (chat_) return *chat_;
  fail("{}: {}", template_error_.value_or("this model has no chat template"),
       defaults_.template_advice);
}

void RequestBuilder::check_template() const {
  if (template_error_) throw Error(*template_error_);
}

PreparedRequest RequestBuilder::build(const GenerationRequest& asked, const EncodeLimits& limits,
                                      const PromptCheck& check) const {
  Request common{.max_tokens = asked.max_tokens.value_or(defaults_.max_tokens),
                 .sampling = asked.sampling.over(defaults_.sampling).resolve(),
                 .end_tokens = asked.stop_tokens,
                 .max_reuse = asked.use_cache ? kUnlimited : 0,
                 .logit_bias = with_bans(asked.logit_bias, tokenizer_.suppressed_tokens()),
                 .cache_scope = asked.conversation.cache_scope};
  common.sampling.logprobs = asked.logprobs;
  if (!asked.ignore_eos) {
    const std::span<const TokenId> end_tokens = tokenizer_.end_tokens();
    common.end_tokens.insert(common.end_tokens.end(), end_tokens.begin(), end_tokens.end());
  }

  PreparedRequest prepared;
  const auto add_choices = [&](PreparedChat prompt) {
    if (check) check(prompt.tokens);
    prepared.prompt_tokens += prompt.tokens.size();
    if (!prompt.text.empty()) prepared.prompt_texts.push_back(std::move(prompt.text));
    if (!prompt.left_out.empty()) prepared.warnings.push_back(describe_left_out(prompt.left_out));
    for (std::size_t choice = 0; choice < asked.choices; ++choice) {
      Request& request = prepared.requests.emplace_back(common);
      request.prompt = prompt.tokens;
      request.boundaries = prompt.snapshots;
      request.markers = prompt.markers;
      request.sampling.seed += choice;
      request.constraint = prompt.make_constraint();
      prepared.parsers.push_back(prompt.make_parser());
    }
  };
  if (asked.raw_prompts.empty()) {
    add_choices(chat().prepare(asked.conversation, limits));
    return prepared;
  }
  const PreparedReply reply = completions_.prepare(asked.conversation, limits.stop);
  for (const RawPrompt& raw : asked.raw_prompts) {
    add_choices(encode_raw_prompt(raw, reply, tokenizer_, asked.add_bos, limits));
  }
  return prepared;
}

}  // namespace thinbit
