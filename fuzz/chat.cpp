// The targets for what goes into a chat and comes out: templates, schemas and tool calls.

#include <nlohmann/json.hpp>
#include <string>

#include "base/utf8.h"
#include "chat/chat_fixture.h"
#include "chat/chat_template.h"
#include "formats/json_text.h"
#include "target.h"

namespace thinbit::fuzz {
namespace {

using Ending = ReplyParser::Ending;

/// Beside the bytes, it has a token for each pair of these.
constexpr std::string_view kPaired = "<>\"{}\n";

Tokenizer paired_tokenizer() {
  test::Strings pairs;
  for (const char first : kPaired) {
    for (const char second : kPaired) {
      if (first != '\n' || second != '\n') pairs.push_back({first, second});
    }
  }
  return test::make_tokenizer(pairs);
}

std::vector<ChatModel> model_of_each_dialect(const Tokenizer& tokenizer) {
  std::vector<ChatModel> models;
  for (const auto& name : {test::kTaggedJson, test::kTaggedXml, test::kBareJson})
    models.emplace_back(tokenizer, test::template_source(name));
  for (const char* name :
       {"harmony", "muse", "gemma4", "mistral", "glm", "deepseek", "dsml", "json_list", "plain"})
    models.emplace_back(tokenizer, test::dialect_source(name));
  return models;
}

/// With the last token that fits at each place, which is a longest.
test::Ids spell_greedily(const Tokenizer& tokenizer, std::string_view text) {
  test::Ids tokens;
  while (!text.empty()) {
    TokenId token = static_cast<unsigned char>(text.front());
    for (TokenId longer = test::kThinkEnd; std::cmp_less(longer, tokenizer.size()); ++longer) {
      if (text.starts_with(tokenizer.bytes(longer))) token = longer;
    }
    tokens.push_back(token);
    text.remove_prefix(tokenizer.bytes(token).size());
  }
  return tokens;
}

Reply read_reply(const PreparedChat& chat, const test::Ids& tokens, Ending ending) {
  const auto check = [](const std::vector<ReplyDelta>& deltas) {
    for (const ReplyDelta& delta : deltas) {
      require(!delta.text.empty() && !find_invalid_utf8(delta.text), "a delta is text", delta.text);
    }
  };
  ReplyParser parser = chat.make_parser();
  try {
    for (const TokenId token : tokens) {
      if (!parser.done()) check(parser.push(token));
    }
    check(parser.finish(ending));
  } catch (const Error& error) {
    require(false, "no reply makes the parser fail", error.what());
  }
  for (const ToolCall& call : parser.reply().tool_calls) {
    const bool is_cut =
        parser.reply().has_incomplete_call && &call == &parser.reply().tool_calls.back();
    require(is_cut != is_json(call.arguments), "just whole calls have JSON", call.arguments);
  }
  return parser.reply();
}

/// Writes what is `wanted` as far as the mask allows, and else the next token that it does.
void write_under_mask(const PreparedChat& chat, const test::Ids& wanted, TokenId vocabulary,
                      bool must_be_json) {
  const std::unique_ptr<TokenConstraint> constraint = chat.make_constraint();
  if (!constraint) return;
  test::Ids tokens;
  for (TokenId token : wanted) {
    std::vector<std::uint32_t> mask(mask_words(vocabulary));
    if (constraint->fill_mask(mask)) {
      require(mask != std::vector<std::uint32_t>(mask.size()), "some token is allowed");
      while (!mask_allows(mask.data(), token)) token = (token + 1) % vocabulary;
    }
    constraint->accept(token);
    if (token == test::kEnd) {
      const Reply reply = read_reply(chat, tokens, Ending::kComplete);
      const bool is_exempt = !must_be_json || !reply.tool_calls.empty() || reply.stop;
      // The JSON library refuses numbers beyond a double, which JSON allows.
      require(is_exempt || is_json(reply.content) ||
                  reply.content.find_first_of("eE") != std::string::npos ||
                  reply.content.size() > 308,
              "a reply under a schema is JSON", reply.content);
      return;
    }
    tokens.push_back(token);
  }
}

}  // namespace

void fuzz_template(std::string_view input) {
  const auto [source, messages, variables] = split_parts<3>(input);
  const ChatTemplate parsed(source, "<s>", "</s>");
  const ChatPrompt prompt =
      parsed.render(parse_ordered_json(messages.empty() ? "[]" : messages, "messages"), true,
                    parse_ordered_json(variables.empty() ? "{}" : variables, "variables"));
  require(!find_invalid_utf8(prompt.text), "a prompt is UTF-8", prompt.text);
  std::size_t end = 0;
  for (const TextRange& range : prompt.user_text) {
    require(end <= range.begin && range.begin <= range.end, "ranges are in order", prompt.text);
    end = range.end;
  }
  require(end <= prompt.text.size(), "ranges are within the prompt", prompt.text);

  // A ChatModel renders many probes, which is slow, so few seeds lead here.
  if (!messages.empty()) return;
  static const Tokenizer tokenizer = test::make_tokenizer();
  if (source.find("messages") == std::string_view::npos) return;
  const ChatModel model(tokenizer, source);
  attempt([&] { return model.prepare(test::with_tools()); });
}

void fuzz_tool_calls(std::string_view input) {
  static const Tokenizer tokenizer = paired_tokenizer();
  static const std::vector<ChatModel> models = model_of_each_dialect(tokenizer);
  // Each digit of `options` is one choice.
  const auto [options, reply, schema, stop] = split_parts<4>(input);
  const auto choose = [digits = options](std::size_t place, std::size_t count) {
    return place < digits.size() ? static_cast<unsigned char>(digits[place]) % count : 0;
  };
  if (find_invalid_utf8(schema) || find_invalid_utf8(stop)) return;  // they come from JSON

  Conversation conversation = test::with_tools();
  conversation.tool_choice = {static_cast<ToolChoice::Kind>(choose(1, 4)), "write",
                              choose(2, 2) == 0};
  conversation.tools.front().strict = choose(3, 2) == 1;
  conversation.settings.thinking = choose(4, 2) == 1;
  if (choose(5, 8) != 0) conversation.settings.thinking_budget = choose(5, 8) - 1;
  const bool formats_content = choose(6, 2) == 1;
  if (formats_content) {
    conversation.response_format = {ResponseFormat::Kind::kJsonSchema, std::string(schema)};
  } else if (!schema.empty()) {
    conversation.tools.front().parameters = schema;
  }
  if (!stop.empty()) conversation.stop.emplace_back(stop);
  const PreparedChat chat = models.at(choose(0, models.size())).prepare(conversation);

  test::Ids tokens = spell_greedily(tokenizer, reply);
  const Ending ending = choose(7, 2) == 0 ? Ending::kComplete : Ending::kCutShort;
  require(read_reply(chat, tokens, ending) == read_reply(chat, test::spell_out(reply), ending),
          "a reply does not depend on how tokens divide it", reply);
  tokens.push_back(test::kEnd);
  write_under_mask(chat, tokens, static_cast<TokenId>(tokenizer.size()), formats_content);
}

}  // namespace thinbit::fuzz
