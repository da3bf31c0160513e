#pragma once

#include <cstddef>

#include "cuda/device/sequence_tables.h"
#include "cuda/steps/experts/routing.h"

namespace thinbit::cuda {

inline constexpr int kRouteThreads = 1024;
inline constexpr int kRouteExperts = 512;  ///< the most that it takes
inline constexpr int kMixThreads = 256;

/// Memory would be idle from the choice of experts until their first matmul starts. So spare blocks
/// each make one pair's choice again, and fetch the start of that expert's weights into L2.
struct ExpertPrefetch {
  const std::byte* tiles;
  std::size_t expert_bytes;
  int blocks;
  int block_bytes;  ///< a multiple of 16
};

/// The grid has a warp for each token, and then the blocks of `prefetch`.
struct RouteParams {
  static constexpr const char* kModule = "route";

  const float* logits;
  const float* scales;  ///< for each expert, or null
  const Row* rows;
  RoutedPair* routed;  ///< [token][used]
  SortedPair* sorted;  ///< as many
  ExpertTile* tiles;
  unsigned* arrivals;
  unsigned long long* bytes_read;  ///< grows by `expert_bytes` for each expert that is chosen
  unsigned long long expert_bytes;
  ExpertPrefetch prefetch;
  RoutingRule rule;
  int logit_pitch;
  int tokens;
  int tile_tokens;
  int max_tiles;
};

/// output = input + the weighted sum of a token's results. The grid is (columns, tokens).
struct MixParams {
  static constexpr const char* kModule = "route";

  const float* input;    ///< null to leave it out
  const float* results;  ///< a row for each position
  const RoutedPair* routed;
  const float* shared;       ///< null without a shared expert
  const float* shared_gate;  ///< its logit, in the first token's row
  float* output;
  int input_pitch;
  int result_pitch;
  int shared_pitch;
  int gate_pitch;
  int output_pitch;
  int columns;
  int used;
};

}  // namespace thinbit::cuda
