#pragma once

#include <string>
#include <string_view>

#include "chat/chat_fixture.h"

namespace thinbit::test {

/// The templates under tests/chat/templates that write reasoning and calls.
inline const Strings kDialectTemplates{"harmony", "muse",     "gemma4", "mistral",
                                       "glm",     "deepseek", "dsml",   "json_list"};

/// A token for each byte, and the control tokens of every dialect.
const Tokenizer& marker_tokenizer();
ChatModel dialect_model(const std::string& template_name);

/// The tokens of a reply, with a control token for each name of one.
Ids with_markers(std::string_view text);

/// Reads `text` with its markers as control tokens, and spelt out in a vocabulary that has none,
/// and checks that both give the same reply.
Reply read_reply(const std::string& template_name, std::string_view text,
                 const Conversation& chat = with_tools(),
                 ReplyParser::Ending ending = ReplyParser::Ending::kComplete);

Ids allowed_tokens(TokenConstraint& constraint, const Tokenizer& tokenizer);

/// Whether the masks allow these tokens as a whole reply.
bool masks_accept(const PreparedChat& chat, const Ids& tokens);

}  // namespace thinbit::test
