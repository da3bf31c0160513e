#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "text/chat/reply_format.h"
#include "text/grammar/grammar.h"
#include "text/grammar/schema.h"

namespace thinbit {

/// Masks allow no more calls than this in a reply, so that a small model ends.
inline constexpr std::uint32_t kMaxMaskedCalls = 64;

struct ToolSchema {
  std::string name;
  grammar::Schema arguments;
};

/// What a reply may be after its reasoning: calls of `tools`, or content.
struct AnswerChoices {
  ToolForm tool_form = ToolForm::kNone;
  std::vector<ToolSchema> tools;
  bool single_call = false;
  bool allows_content = true;
  std::optional<grammar::Schema> content;  ///< without one, any text that is not a call
};

/// The replies that can be written with `writable` bytes. Fails if a schema allows nothing.
[[nodiscard]] grammar::Grammar make_reply_grammar(ReasoningState reasoning,
                                                  const AnswerChoices& choices,
                                                  const grammar::ByteSet& writable);

}  // namespace thinbit
