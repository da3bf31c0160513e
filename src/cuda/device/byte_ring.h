#pragma once

namespace thinbit::cuda {

/// The stages of a ByteRing: a lane of its producer keeps track of each.
inline constexpr int kRingStages = 32;

}  // namespace thinbit::cuda
