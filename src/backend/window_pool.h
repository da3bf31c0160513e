#pragma once

#include <cstddef>

#include "backend/backend.h"

// The size of the pool that caches with a sliding window take their pages from.

namespace thinbit {

/// Positions that a sequence keeps behind its window, so that a prompt can part from it a little
/// before its end: at a stop string, or where a template rewords the end of a turn.
inline constexpr std::size_t kWindowRewind = kPageTokens;
/// Positions that have window pages before they are planned. A draft model may be one batch of
/// drafts behind, and then writes another.
inline constexpr std::size_t kWindowLookahead = 2 * (kMaxDrafts + 1);

/// The most pages that one window takes in the prefix cache.
std::size_t cached_window_pages(std::size_t window);

/// Enough pages for the windows of all sequences and a whole batch, so that nothing waits for one.
std::size_t least_window_pages(const Capacity& capacity);

/// Sets `window_pages` to those, or to what the sequences and `cached_windows` take if that is
/// more: a long prompt borrows the pages of cached windows, other than those at its own last
/// boundaries. There is no pool if it would be no smaller than `pages`.
Capacity with_window_pool(Capacity capacity);

}  // namespace thinbit
