#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chat/dialects/dialect.h"
#include "chat/reply_format.h"
#include "grammar/matcher.h"

namespace thinbit {

/// Masks allow no more calls than this in a reply, so that a small model ends.
inline constexpr std::uint32_t kMaxMaskedCalls = 64;

/// What a reply may be after its reasoning: calls of `tools`, or content.
struct AnswerChoices {
  std::shared_ptr<const Dialect> dialect;
  std::vector<ToolRule> tools;
  bool single_call = false;
  bool allows_content = true;
  std::optional<TextRule> content;  ///< without one, any text that is not a call
  std::string begun_content;        ///< what the prompt holds of `content`
  bool drops_first_space = false;   ///< whether the decoder does, as for SentencePiece
};

/// Fails if a schema allows nothing. The result points into `choices`, which must outlive it.
[[nodiscard]] grammar::Grammar make_reply_grammar(const ReplyFormat& format,
                                                  const AnswerChoices& choices,
                                                  std::shared_ptr<const grammar::Compiler> compiler,
                                                  const CacheScope& scope);

}  // namespace thinbit
