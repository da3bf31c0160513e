#pragma once

#include "cuda/weights/tile_format.h"

namespace thinbit::cuda {

/// Cuts a row into the fewest equal shares that a block of whole warps can take at once.
struct RowShares {
  constexpr RowShares(int size, int thread_values, int most_threads)
      : count(ceil_div(size, thread_values * most_threads)),
        threads(round_up(ceil_div(size, thread_values * count), kWarpLanes)) {}

  int count;
  int threads;
};

}  // namespace thinbit::cuda
