#include "chat/chat_fixture.h"

#include <gtest/gtest.h>

#include "base/text_file.h"
#include "base/utf8.h"
#include "text/spelling.h"
#include "text/tokenizer_spec.h"

namespace thinbit {

void PrintTo(const ToolCall& call, std::ostream* out) { *out << call.name << call.arguments; }

void PrintTo(const Reply& reply, std::ostream* out) {
  *out << "reasoning [" << reply.reasoning << "] content [" << reply.content << "] calls "
       << testing::PrintToString(reply.tool_calls) << " stop [" << reply.stop.value_or("") << "]";
}

}  // namespace thinbit

namespace thinbit::test {
namespace {

void add_up(const std::vector<ReplyDelta>& deltas, Reply& sum) {
  for (const ReplyDelta& delta : deltas) {
    EXPECT_FALSE(delta.text.empty());
    EXPECT_FALSE(find_invalid_utf8(delta.text)) << delta.text;
    if (delta.kind == ReplyDelta::Kind::kReasoning) {
      sum.reasoning += delta.text;
    } else if (delta.kind == ReplyDelta::Kind::kContent) {
      sum.content += delta.text;
    } else {
      if (delta.kind == ReplyDelta::Kind::kToolCall) sum.tool_calls.push_back({.name = delta.text});
      ASSERT_EQ(delta.call + 1, sum.tool_calls.size());
      if (delta.kind != ReplyDelta::Kind::kToolCall) sum.tool_calls.back().arguments += delta.text;
    }
  }
}

}  // namespace

Tokenizer make_tokenizer(const Strings& pieces) {
  TokenizerSpec spec{.split_rules = {SplitRule::kQwen2}, .merges = {{{"Ċ", "Ċ"}}}, .eos = kEnd};
  const auto add = [&](std::string_view bytes) {
    spec.tokens.push_back({spell(Alphabet::kByteLevel, bytes), TokenKind::kNormal});
  };
  for (int byte = 0; byte < 256; ++byte) add(std::string(1, static_cast<char>(byte)));
  for (const char* name : {"<|im_start|>", "<|im_end|>", "</think>"}) {
    spec.tokens.push_back({name, TokenKind::kControl});
  }
  add("\n\n");
  for (const std::string& piece : pieces) add(piece);
  return Tokenizer(std::move(spec));
}

std::string template_source(const std::string& name) {
  return read_text_file("tests/template/templates/" + name + ".jinja", 1 << 20);
}

ChatModel make_model(const std::string& template_name, const ChatSettings& defaults) {
  return {make_tokenizer(), template_source(template_name), defaults};
}

Conversation with_tools() {
  const char* const parameters = R"({"type": "object", "required": ["text"], "properties": {
      "text": {"type": "string"}, "count": {"type": "integer", "minimum": 1, "maximum": 99},
      "force": {"type": "boolean"}, "lines": {"type": "array", "items": {"type": "integer"}},
      "mode": {"enum": ["new", "append"]},
      "note": {"anyOf": [{"type": "string", "maxLength": 5}, {"type": "null"}]}}})";
  return {.messages = {{"user", "Go"}}, .tools = {{"write", "Writes", parameters}, {"now"}}};
}

Reply parse(ReplyParser parser, const Ids& tokens, ReplyParser::Ending ending) {
  Reply sum;
  for (const TokenId token : tokens) {
    if (!parser.done()) add_up(parser.push(token), sum);
  }
  add_up(parser.finish(ending), sum);
  sum.stop = parser.reply().stop;
  EXPECT_EQ(sum, parser.reply());
  return sum;
}

Ids spell_out(std::string_view text) {
  Ids tokens;
  for (const unsigned char byte : text) tokens.push_back(byte);
  return tokens;
}

}  // namespace thinbit::test
