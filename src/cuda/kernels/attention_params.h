#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernels/sequence_tables.h"
#include "cuda/kernels/tile_format.h"

namespace thinbit::cuda {

inline constexpr int kAttentionWarps = 8;
inline constexpr int kWarpPositions = 16;  ///< the rows of an mma
inline constexpr int kTeamHeads = 8;       ///< its columns: query heads that a block serves together
inline constexpr int kSweepPositions = kAttentionWarps * kWarpPositions;
inline constexpr int kMaxSplits = 32;

/// Kernels exist for head widths 64, 128 and 256. A smaller head is padded with zeros.
constexpr int head_width(int head_size) {
  if (head_size <= 64) return 64;
  return head_size <= 128 ? 128 : 256;
}

/// Floats in the attention of one head over part of the context: the unnormalised output, the largest
/// score and the sum of weights. Being 1 modulo 32 keeps shared-memory banks apart.
THINBIT_HOST_DEVICE constexpr int partial_floats(int width) { return width + 33; }

struct HeadNorm {
  const float* gain;  ///< null for no norm
  float epsilon;
};

/// For both kernels of the module. store_kv runs on (KV heads, rows) blocks of two warps, and attend
/// on (teams, splits, rows) blocks, a team being up to kTeamHeads query heads of one KV head.
struct AttentionParams {
  static constexpr const char* kModule = "attention";

  SequenceTables sequences;
  const float* input;
  float* output;
  std::uint16_t* cache;  ///< fp16 [page][KV head][key, value][position][width]
  const double* turns;   ///< of each rotated pair, for one position
  HeadNorm query_norm;
  HeadNorm key_norm;
  float* partials;     ///< [row][head][split], for contexts that are split
  unsigned* arrivals;  ///< [row][team]
  int input_pitch;
  int output_pitch;
  int heads;
  int kv_heads;
  int head_size;
  int rotated_pairs;
  int min_split_positions;  ///< a multiple of kSweepPositions
  float magnitude;
  bool adjacent_pairs;
  /// Whether attend stores each row's key and value itself, which needs rows of different sequences.
  bool attend_stores_kv;
  int experiment;  // TUNE
  unsigned long long* trace;  // TUNE
};

}  // namespace thinbit::cuda
