#include "backend/window_pool.h"

#include <algorithm>

#include "base/portable.h"

namespace thinbit {
namespace {

/// A sequence's pages may start and end with one that it hardly uses.
std::size_t pages_with(const Capacity& capacity, std::size_t more_positions) {
  const std::size_t each = capacity.window + kWindowRewind + kWindowLookahead + (2 * kPageTokens);
  return ((capacity.sequences * each) + more_positions) / kPageTokens;
}

}  // namespace

std::size_t cached_window_pages(std::size_t window) {
  return ceil_div(window + kWindowRewind, kPageTokens) + 1;
}

std::size_t least_window_pages(const Capacity& capacity) {
  return pages_with(capacity, capacity.rows);
}

Capacity with_window_pool(Capacity capacity) {
  const std::size_t cached = capacity.cached_windows * cached_window_pages(capacity.window);
  const std::size_t pages = pages_with(capacity, std::max(capacity.rows, cached * kPageTokens));
  capacity.window_pages = capacity.window > 0 && pages < capacity.pages ? pages : 0;
  return capacity;
}

}  // namespace thinbit
