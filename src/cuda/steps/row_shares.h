#pragma once

#include "cuda/weights/tile_format.h"

namespace thinbit::cuda {

/// Cuts a row into the fewest equal shares that a block of whole warps can take at once, with four
/// values to a thread.
struct RowShares {
  constexpr RowShares(int size, int most_threads)
      : count(ceil_div(size, 4 * most_threads)),
        threads(round_up(ceil_div(size, 4 * count), kWarpLanes)) {}

  int count;
  int threads;
};

}  // namespace thinbit::cuda
