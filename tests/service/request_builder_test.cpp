#include "service/request_builder.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "support/tiny_model.h"

namespace thinbit::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using Tokens = std::vector<TokenId>;

RequestBuilder builder_with(RequestDefaults defaults) {
  const TempDir folder;
  TinyModel{}.gguf().write(folder / "tiny.gguf");
  return {ModelFile(folder / "tiny.gguf").tokenizer(), std::move(defaults)};
}

TEST(RequestBuilder, ARequestsSettingsComeBeforeTheDefaultsAndThoseBeforeTheUsualOnes) {
  const RequestBuilder builder =
      builder_with({.sampling = {.temperature = 2, .top_k = 3, .seed = 7}, .max_tokens = 9});
  const Request request =
      builder.build({.raw_prompts = {"a"}, .sampling = {.top_k = 0}}).requests.at(0);
  Sampling expected = kUsualSampling;
  expected.temperature = 2;
  expected.top_k = 0;
  expected.seed = 7;
  EXPECT_EQ(request.sampling, expected);
  EXPECT_EQ(request.max_tokens, 9U);
  EXPECT_THAT(request.end_tokens, Contains(TinyModel::kEos));
}

TEST(RequestBuilder, BansTheTokensThatTheFileSuppressesWhateverTheRequestsBias) {
  const TempDir folder;
  GgufWriter file = TinyModel{}.gguf();
  file.set("tokenizer.ggml.suppress_tokens", Tokens{5, 3});
  file.write(folder / "tiny.gguf");
  const RequestBuilder builder(ModelFile(folder / "tiny.gguf").tokenizer(), {});
  const PreparedRequest prepared =
      builder.build({.raw_prompts = {"a"}, .logit_bias = {{5, 9}, {4, 1}}});
  using testing::FieldsAre;
  EXPECT_THAT(prepared.requests.at(0).logit_bias,
              ElementsAre(FieldsAre(4, 1), FieldsAre(3, -kMaxBias), FieldsAre(5, -kMaxBias)));
}

TEST(RequestBuilder, EachChoiceOfEachPromptGetsItsSeedAndParserAndEachPromptCountsOnce) {
  std::vector<std::size_t> checked;
  const PreparedRequest prepared = builder_with({}).build(
      {.raw_prompts = {"ab", Tokens{1, 2, 3}},
       .choices = 2,
       .sampling = {.seed = 5},
       .stop_tokens = {4},
       .ignore_eos = true},
      {}, [&](std::span<const TokenId> prompt) { checked.push_back(prompt.size()); });
  std::vector<std::pair<Tokens, std::uint64_t>> choices;
  for (const Request& request : prepared.requests) {
    choices.emplace_back(request.prompt, request.sampling.seed);
    EXPECT_THAT(request.end_tokens, ElementsAre(4));
  }
  EXPECT_EQ(choices,
            (decltype(choices){{{'a', 'b'}, 5}, {{'a', 'b'}, 6}, {{1, 2, 3}, 5}, {{1, 2, 3}, 6}}));
  EXPECT_EQ(prepared.parsers.size(), 4U);
  EXPECT_EQ(prepared.prompt_tokens, 5U);
  EXPECT_THAT(checked, ElementsAre(2, 3));
}

TEST(RequestBuilder, ABrokenTemplateFailsChatsButNotRawPrompts) {
  const RequestBuilder builder =
      builder_with({.chat_template = "{% if", .template_advice = "try another"});
  EXPECT_ERROR(builder.check_template(), "template");
  EXPECT_ERROR(builder.build({.conversation = {.messages = {{"user", "Hi"}}}}), "try another");
  EXPECT_EQ(builder.build({.raw_prompts = {"Hi"}}).prompt_tokens, 2U);
  EXPECT_ERROR(builder.build({.raw_prompts = {""}}), "the prompt is empty");
}

}  // namespace
}  // namespace thinbit::test
