#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/token.h"
#include "chat/chat_template.h"
#include "tokenizer/tokenizer.h"

namespace thinbit {

/// An opening shorter than this is quicker to read again than to keep a state for.
inline constexpr std::size_t kMinSharedOpening = 64;

/// Ascending lengths of prefixes of `tokens`: those that are settled by `opening_bytes`, which
/// conversations with one system prompt share, and by each of `lasting_bytes`.
[[nodiscard]] std::vector<std::size_t> find_snapshots(const Tokenizer& tokenizer,
                                                      const ChatPrompt& prompt,
                                                      std::span<const TokenId> tokens,
                                                      std::span<const std::size_t> lasting_bytes,
                                                      std::size_t opening_bytes = 0);

}  // namespace thinbit
