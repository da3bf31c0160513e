#pragma once

#include <cstdint>

namespace thinbit::cuda {

/// What a sequence's images change for one row of a batch; all zero if it has none. It is relative
/// to the row's position, so it stays the same from one decode step to the next.
struct alignas(16) ImagePlace {
  std::int32_t lags[3];  ///< how far M-RoPE's time, row and column are behind the position
  std::int32_t later;    ///< positions of the row's own image that follow it

  friend constexpr bool operator==(const ImagePlace&, const ImagePlace&) = default;
};

}  // namespace thinbit::cuda
