#include "service/request_builder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/overloaded.h"

namespace thinbit {
namespace {

/// Gives a raw prompt the form of a rendered conversation.
PreparedChat encode_raw_prompt(const RawPrompt& raw, const PreparedReply& reply,
                               const Tokenizer& tokenizer, bool add_bos,
                               const EncodeLimits& limits) {
  PreparedChat prompt{reply};
  const auto add_text = [&](const std::string& text, EncodeOptions options) {
    options.add_bos &= add_bos && prompt.tokens.empty();
    options.limits = limits;
    std::string left_out;
    const std::vector<TokenId> tokens = tokenizer.encode(text, options, &left_out);
    prompt.left_out += left_out;
    prompt.tokens.insert(prompt.tokens.end(), tokens.begin(), tokens.end());
    prompt.text += text;
  };
  const Overloaded add{
      [&](const std::string& text) { add_text(text, tokenizer.raw_options(text)); },
      [&](const PlainText& plain) { add_text(plain.text, {.add_bos = false}); },
      [&](TokenId token) { prompt.tokens.push_back(token); }};
  if (const auto* text = std::get_if<std::string>(&raw)) {
    add(*text);
  } else if (const auto* pieces = std::get_if<PromptPieces>(&raw)) {
    for (const auto& piece : *pieces) std::visit(add, piece);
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

std::vector<std::uint32_t> breaker_mask(const SamplingChoices& choices,
                                        const Tokenizer& tokenizer) {
  const std::vector<std::string> breakers = choices.dry_breakers.value_or(
      std::vector<std::string>(kUsualDryBreakers.begin(), kUsualDryBreakers.end()));
  if (breakers.size() > kMaxDryBreakers)
    fail("DRY takes at most {} sequence breakers, not {}", kMaxDryBreakers, breakers.size());
  std::vector<std::uint32_t> mask(mask_words(tokenizer.size()));
  for (TokenId token = 0; std::cmp_less(token, tokenizer.size()); ++token) {
    const auto is_within = [bytes = tokenizer.bytes(token)](std::string_view breaker) {
      return !breaker.empty() && bytes.find(breaker) != std::string_view::npos;
    };
    if (std::ranges::any_of(breakers, is_within)) mask_allow(mask.data(), token);
  }
  return mask;
}

}  // namespace

RequestBuilder::RequestBuilder(Tokenizer tokenizer, RequestDefaults defaults, const ModelFile* file)
    : tokenizer_(std::move(tokenizer)),
      defaults_(std::move(defaults)),
      completions_(tokenizer_),
      infill_(tokenizer_) {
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

ImagePrompt RequestBuilder::images_of(const Conversation& conversation) const {
  if (!conversation.images.empty() && defaults_.images == nullptr) {
    fail("this model takes only text");
  }
  return {conversation, defaults_.images};
}

PreparedChat RequestBuilder::render(const Conversation& conversation,
                                    const EncodeLimits& limits) const {
  ImagePrompt images = images_of(conversation);
  return chat().prepare(conversation, limits, images.syntax());
}

PreparedRequest RequestBuilder::build(const GenerationRequest& asked, const EncodeLimits& limits,
                                      const PromptCheck& check) const {
  const SamplingChoices sampling = asked.sampling.over(defaults_.sampling);
  Request common{.max_tokens = asked.max_tokens.value_or(defaults_.max_tokens),
                 .sampling = sampling.resolve(),
                 .end_tokens = asked.stop_tokens,
                 .max_reuse = asked.use_cache ? kUnlimited : 0,
                 .logit_bias = with_bans(asked.logit_bias, tokenizer_.suppressed_tokens()),
                 .cache_scope = asked.conversation.cache_scope};
  common.sampling.logprobs = asked.logprobs;
  if (common.sampling.has_dry()) common.dry_breakers = breaker_mask(sampling, tokenizer_);
  if (!asked.ignore_eos) {
    const std::span<const TokenId> end_tokens = tokenizer_.end_tokens();
    common.end_tokens.insert(common.end_tokens.end(), end_tokens.begin(), end_tokens.end());
  }

  PreparedRequest prepared;
  ImagePrompt images = images_of(asked.conversation);
  const auto add_choices = [&](PreparedChat prompt) {
    if (check) check(prompt.tokens);
    common.images = images.open(tokenizer_, prompt.tokens, limits);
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
    add_choices(chat().prepare(asked.conversation, limits, images.syntax()));
    return prepared;
  }
  const PreparedReply reply = completions_.prepare(asked.conversation, limits.stop);
  for (const RawPrompt& raw : asked.raw_prompts) {
    add_choices(encode_raw_prompt(raw, reply, tokenizer_, asked.add_bos, limits));
  }
  return prepared;
}

}  // namespace thinbit
