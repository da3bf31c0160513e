#pragma once

#include "cuda/steps/attention/attention_params.h"

// The shapes of the flash attention kernels.
namespace thinbit::cuda {

/// Halves in a row of shared memory, which the swizzles need to be whole runs of 128 bytes.
THINBIT_HOST_DEVICE constexpr int shared_width(int width) { return round_up(width, 64); }

THINBIT_HOST_DEVICE constexpr int flash_threads(int width) {
  return 4 * head_warps(width) * kWarpLanes;
}

/// The (row, query head) pairs of one KV head that a block serves. Registers set the limit.
THINBIT_HOST_DEVICE constexpr int flash_queries(int width) { return width <= 128 ? 128 : 64; }
/// The positions whose keys and values are in shared memory at once.
THINBIT_HOST_DEVICE constexpr int flash_positions(int width) { return width <= 64 ? 64 : 32; }
/// Keys and values, and then the queries: for heads of up to 256 at most 48 KB, so that two blocks
/// fit a GeForce multiprocessor. From that width on the queries stay in registers, and in their
/// place the two warps of a wider head exchange partial scores.
THINBIT_HOST_DEVICE constexpr int flash_shared_bytes(int width) {
  const int exchanged = head_warps(width) == 1 ? 0 : 2 * 4 * flash_positions(width);
  const int query_bytes = width < kMaxWarpWidth ? 2 * width : exchanged;
  return 2 * 2 * width * flash_positions(width) + flash_queries(width) * query_bytes;
}

inline constexpr int kWgmmaFlashQueries = 128;
inline constexpr int kWgmmaFlashThreads = 3 * 4 * kWarpLanes;
/// Each is the keys or the values of a tile. Narrow ones make up to twice as many of the same ring.
inline constexpr int kWgmmaFlashStages = 4;

THINBIT_HOST_DEVICE constexpr int wgmma_flash_positions(int width) {
  return width <= 128 ? 2 * kPagePositions : kPagePositions;
}

struct FlashPlan {
  int queries;  ///< of a block
  int threads;
  int shared_bytes;
};

/// Hopper's kernel takes fp16 heads of up to 256. For a wider one, 128 queries leave no room for
/// keys.
constexpr FlashPlan plan_flash_attention(int head_size, bool quantized, bool wgmma) {
  const int width = head_width(head_size);
  if (!wgmma || quantized || width > kMaxWarpWidth)
    return {flash_queries(width), flash_threads(width), flash_shared_bytes(width)};
  const int rows = kWgmmaFlashQueries + kWgmmaFlashStages * wgmma_flash_positions(width);
  return {kWgmmaFlashQueries, kWgmmaFlashThreads, 2 * width * rows + 16 * 2 * kWgmmaFlashStages};
}

}  // namespace thinbit::cuda
