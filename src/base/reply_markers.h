#pragma once

#include <cstddef>
#include <vector>

#include "base/token.h"

namespace thinbit {

/// Templates reword tool calls, so an agent's next prompt parts from a reply where its calls begin.
/// A sliding window is kept at the first of `tokens` that is generated.
struct ReplyMarkers {
  std::vector<TokenId> tokens;  ///< those that end reasoning or open a call
  /// The prompt's boundary that a user's next message leaves in place. If there is room for only
  /// one window beside the marker's, it is this one, whose loss would cost the whole conversation.
  std::size_t lasting_boundary = 0;
};

}  // namespace thinbit
