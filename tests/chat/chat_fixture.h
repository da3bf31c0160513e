#pragma once

#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "chat/chat_model.h"

namespace thinbit {

void PrintTo(const ToolCall& call, std::ostream* out);
void PrintTo(const Reply& reply, std::ostream* out);

}  // namespace thinbit

namespace thinbit::test {

using Strings = std::vector<std::string>;
using Ids = std::vector<TokenId>;

// The templates under tests/jinja/templates, one for each form of tool call.
inline constexpr const char* kTaggedJson = "tagged_json";
inline constexpr const char* kTaggedXml = "tagged_xml";
inline constexpr const char* kBareJson = "bare_json";

// Token n below 256 is the byte n.
inline constexpr TokenId kStart = 256;
inline constexpr TokenId kEnd = 257;
inline constexpr TokenId kThinkEnd = 258;  ///< a control token, as some files have it
inline constexpr TokenId kBlankLine = 259;
inline constexpr TokenId kFirstPiece = 260;

/// The tokens above, then `pieces`, which only a model writes, and more control tokens.
Tokenizer make_tokenizer(const Strings& pieces = {}, const Strings& controls = {});

std::string template_source(const std::string& name);
/// A template under tests/chat/templates.
std::string dialect_source(const std::string& name);
ChatModel make_model(const std::string& template_name, const ChatSettings& defaults = {});

/// A question, with the tools "write" and "now".
Conversation with_tools();

/// Pushes tokens until the parser is done, and checks that the deltas add up to the reply.
Reply parse(ReplyParser parser, const Ids& tokens,
            ReplyParser::Ending ending = ReplyParser::Ending::kComplete);

/// Adds the whole calls to `calls`, and asserts that only their arguments are a JSON object.
void count_whole_calls(const Reply& reply, std::size_t& calls);

/// A token for each byte.
Ids spell_out(std::string_view text);

}  // namespace thinbit::test
