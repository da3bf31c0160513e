#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace thinbit {

namespace grammar {
class Schema;
}

struct Dialect;
struct ReasoningSyntax;

// The usual tags of reasoning, which clients see around it when it is left in the content.
inline constexpr std::string_view kThinkOpen = "<think>";
inline constexpr std::string_view kThinkClose = "</think>";
inline constexpr std::string_view kEndOfReasoning = "\n</think>\n\n";

enum class ReasoningState : std::uint8_t {
  kUndecided,  ///< the model may start with the opening tag, or is to write a message's header
  kOpen,
  kClosed,
};

/// All that is needed to read a reply.
struct ReplyFormat {
  /// Whether the parser reads the control token of this name. Replies leave out all others.
  [[nodiscard]] bool is_marker(std::string_view name) const;

  ReasoningState reasoning = ReasoningState::kClosed;       ///< as the prompt left it
  std::shared_ptr<const ReasoningSyntax> reasoning_syntax;  ///< null only if the state is kClosed
  /// Whether only control tokens open and close reasoning, so that the reply may quote their names.
  bool markers_are_tokens = false;
  bool raw_reasoning = false;
  std::shared_ptr<const Dialect> dialect;  ///< null if the reply can hold no calls
  /// The tools that may be called, with their schemas if the dialect needs them.
  std::map<std::string, std::shared_ptr<const grammar::Schema>, std::less<>> tools;
  bool single_call = false;
  /// Whether the content follows a response format. It may then quote tags, and no call follows it.
  bool has_response_format = false;
  bool continues_text = false;
  std::vector<std::string> stop;
};

/// Fails if there are too many, or one is too long.
void check_stop_strings(const std::vector<std::string>& stop);

}  // namespace thinbit
