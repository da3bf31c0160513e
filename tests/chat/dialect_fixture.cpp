#include "chat/dialect_fixture.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace thinbit::test {

const Tokenizer& marker_tokenizer() {
  static const Tokenizer tokenizer = make_tokenizer({}, {"<|start|>",
                                                         "<|channel|>",
                                                         "<|constrain|>",
                                                         "<|message|>",
                                                         "<|end|>",
                                                         "<|call|>",
                                                         "<|return|>",
                                                         "<|eom|>",
                                                         "<|eot|>",
                                                         "<|channel>",
                                                         "<channel|>",
                                                         "<|tool_call>",
                                                         "<tool_call|>",
                                                         "<|\"|>",
                                                         "<|turn>",
                                                         "<turn|>",
                                                         "<|tool_response>",
                                                         "[TOOL_CALLS]",
                                                         "[CALL_ID]",
                                                         "[ARGS]",
                                                         "[THINK]",
                                                         "[/THINK]",
                                                         "</s>",
                                                         "<arg_key>",
                                                         "</arg_key>",
                                                         "<arg_value>",
                                                         "</arg_value>",
                                                         "<｜tool▁calls▁begin｜>",
                                                         "<｜tool▁calls▁end｜>",
                                                         "<｜tool▁call▁begin｜>",
                                                         "<｜tool▁call▁end｜>",
                                                         "<｜tool▁sep｜>",
                                                         "｜DSML｜",
                                                         "<|act|>",
                                                         "<|end_act|>",
                                                         "<my:think>",
                                                         "</my:think>"});
  return tokenizer;
}

ChatModel dialect_model(const std::string& template_name) {
  static const CompletionModel base(marker_tokenizer());
  return {base, dialect_source(template_name)};
}

Ids with_markers(std::string_view text) {
  return marker_tokenizer().encode(text, {.parse_control = true});
}

Reply read_reply(const std::string& template_name, std::string_view text, const Conversation& chat,
                 ReplyParser::Ending ending) {
  Reply reply =
      parse(dialect_model(template_name).prepare(chat).make_parser(), with_markers(text), ending);
  const ChatModel without_markers(make_tokenizer(), dialect_source(template_name));
  EXPECT_EQ(parse(without_markers.prepare(chat).make_parser(), spell_out(text), ending), reply)
      << text;
  return reply;
}

Ids allowed_tokens(TokenConstraint& constraint, const Tokenizer& tokenizer) {
  std::vector<std::uint32_t> mask(mask_words(tokenizer.size()));
  const bool is_masked = constraint.fill_mask(mask);
  Ids tokens;
  for (TokenId token = 0; std::cmp_less(token, tokenizer.size()); ++token) {
    if (!is_masked || mask_allows(mask.data(), token)) tokens.push_back(token);
  }
  return tokens;
}

bool masks_accept(const PreparedChat& chat, const Ids& tokens) {
  const auto constraint = chat.make_constraint();
  const auto allows = [&](TokenId token) {
    return std::ranges::binary_search(allowed_tokens(*constraint, marker_tokenizer()), token);
  };
  try {
    for (const TokenId token : tokens) {
      if (!allows(token)) return false;
      constraint->accept(token);
    }
    return allows(kEnd);
  } catch (const Error&) {
    return false;  // the finished value was refused
  }
}

}  // namespace thinbit::test
