#include "chat/chat_fixture.h"

#include "base/os/text_file.h"
#include "tokenizer/pieces.h"
#include "tokenizer/tokenizer_spec.h"

namespace thinbit::test {

Tokenizer make_tokenizer(const Strings& pieces, const Strings& controls) {
  TokenizerSpec spec{.split_rules = {SplitRule::kQwen2}, .merges = {{{"Ċ", "Ċ"}}}, .eos = kEnd};
  const auto add = [&](std::string_view bytes) {
    spec.tokens.push_back({to_piece(Alphabet::kByteLevel, bytes), TokenKind::kNormal});
  };
  for (int byte = 0; byte < 256; ++byte) add(std::string(1, static_cast<char>(byte)));
  for (const char* name : {"<|im_start|>", "<|im_end|>", "</think>"}) {
    spec.tokens.push_back({name, TokenKind::kControl});
  }
  add("\n\n");
  for (const std::string& piece : pieces) add(piece);
  for (const std::string& name : controls) spec.tokens.push_back({name, TokenKind::kControl});
  return Tokenizer(std::move(spec));
}

std::string template_source(const std::string& name) {
  return read_text_file("tests/jinja/templates/" + name + ".jinja", 1 << 20);
}

std::string dialect_source(const std::string& name) {
  return read_text_file("tests/chat/templates/" + name + ".jinja", 1 << 20);
}

ChatModel make_model(const std::string& template_name, const ChatSettings& defaults) {
  return {make_tokenizer(), template_source(template_name), defaults};
}

Conversation with_tools() {
  const char* const parameters = R"({"type": "object", "required": ["text"], "properties": {
      "text": {"type": "string"}, "count": {"type": "integer", "minimum": 1, "maximum": 99},
      "force": {"type": "boolean"}, "lines": {"type": "array", "items": {"type": "integer"}},
      "size": {"type": ["integer", "string"], "maximum": 9},
      "mode": {"enum": ["new", "append"]},
      "note": {"anyOf": [{"type": "string", "maxLength": 5}, {"type": "null"}]}}})";
  return {.messages = {{"user", "Go"}}, .tools = {{"write", "Writes", parameters}, {"now"}}};
}

Ids spell_out(std::string_view text) {
  Ids tokens;
  for (const unsigned char byte : text) tokens.push_back(byte);
  return tokens;
}

}  // namespace thinbit::test
