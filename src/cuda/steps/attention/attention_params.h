#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/kv_type.h"
#include "cuda/device/sequence_tables.h"
#include "cuda/weights/tile_format.h"

namespace thinbit::cuda {

inline constexpr int kPagePositions = kPageTokens;

inline constexpr int kMaxHeadWidth = 256;

/// Kernels exist for head widths 64, 128 and 256. A smaller head is padded with zeros.
THINBIT_HOST_DEVICE constexpr int head_width(int head_size) {
  if (head_size <= 64) return 64;
  return head_size <= 128 ? 128 : kMaxHeadWidth;
}

/// One layer's cache, [page][KV head][keys, values]. Keys or values are the codes of all the page's
/// positions, [position][width], followed by any fp16 scales, [position][block]. Q8 codes are
/// signed, and Q4 codes of eight dimensions share a word in the order 0, 2, 4, 6, 1, 3, 5, 7.
struct KvPages {
  std::byte* pages;
  KvTypes types;

  [[nodiscard]] THINBIT_HOST_DEVICE constexpr bool quantized() const {
    return types.keys != KvType::kF16 || types.values != KvType::kF16;
  }
  /// Bytes of one KV head at one position.
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr int position_bytes(int width) const {
    return kv_bytes(types.keys, width) + kv_bytes(types.values, width);
  }
};

enum class HeadRole : std::uint8_t { kQuery, kKey, kValue };

/// 0 for keys and 1 for values.
THINBIT_HOST_DEVICE constexpr int kv_index(HeadRole role) { return role == HeadRole::kKey ? 0 : 1; }

struct HeadNorm {
  const float* norm_weight;  ///< null for no norm
  float epsilon;
};

/// What all the kernels of an attention step know.
struct AttentionStep {
  SequenceTables sequences;
  KvPages cache;
  const float* input;
  float* output;
  const double* turns;  ///< RoPE frequencies, in turns per position
  HeadNorm query_norm;
  HeadNorm key_norm;
  int input_pitch;
  int output_pitch;
  int heads;
  int kv_heads;
  int head_size;
  int rotated_pairs;
  float mscale;
  float scale;  ///< multiplies the scores; 0 for 1 / sqrt(head_size)
  bool adjacent_pairs;
  bool gated;

  /// Where a head starts in a row of the input. A query's gate follows it.
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr int column(HeadRole role, int head) const {
    const int query_stride = gated ? 2 : 1;
    if (role == HeadRole::kQuery) return query_stride * head * head_size;
    return (query_stride * heads + (role == HeadRole::kKey ? 0 : kv_heads) + head) * head_size;
  }
  [[nodiscard]] THINBIT_HOST_DEVICE const float* input_head(int row, HeadRole role,
                                                            int head) const {
    return input + static_cast<std::ptrdiff_t>(row) * input_pitch + column(role, head);
  }
  /// A head's output gate, or null if there is none.
  [[nodiscard]] THINBIT_HOST_DEVICE const float* gate(int row, int head) const {
    return gated ? input_head(row, HeadRole::kQuery, head) + head_size : nullptr;
  }
  [[nodiscard]] THINBIT_HOST_DEVICE float* output_head(int row, int head) const {
    return output + static_cast<std::ptrdiff_t>(row) * output_pitch +
           std::ptrdiff_t{head} * head_size;
  }
};

inline constexpr int kScatterWarps = 8;

/// The grid is (rows, blocks for each).
struct ScatterParams {
  static constexpr const char* kModule = "kv_scatter";

  AttentionStep step;
  std::uint16_t* queries;  ///< fp16 [row][head][width], for flash attention; null if not wanted
};

inline constexpr int kDecodeWarps = 8;
inline constexpr int kWarpPositions = 16;  ///< the rows of an mma
inline constexpr int kGqaHeads = 8;        ///< an mma's columns: query heads served together
inline constexpr int kSweepPositions = kDecodeWarps * kWarpPositions;
inline constexpr int kMaxSplits = 32;
/// Up to here, one more sweep is quicker than merging splits.
inline constexpr int kMinSplitPositions = 2 * kSweepPositions;

/// The query heads of one KV head that a block serves: a GQA group, or part of a large one.
struct GqaGroup {
  int kv_head;
  int first_head;
  int heads;
};

/// One of `count` parts of a context (split-KV).
struct Split {
  int index;
  int count;
  int begin;
  int end;

  [[nodiscard]] THINBIT_HOST_DEVICE constexpr bool exists() const { return index < count; }
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr bool holds(int position) const {
    return position >= begin && position < end;
  }
};

/// Halves from one query to the next in shared memory, padded against bank conflicts.
THINBIT_HOST_DEVICE constexpr int query_pitch(int width) { return width + 32; }

/// Floats in the attention of one head over part of the context: the unnormalised output, the
/// largest score and the sum of weights. Being 1 modulo 32 keeps shared-memory banks apart.
THINBIT_HOST_DEVICE constexpr int partial_floats(int width) { return width + 33; }

/// The grid is (GQA groups, splits, rows), with up to kGqaHeads query heads in a group.
struct DecodeAttentionParams {
  static constexpr const char* kModule = "decode_attention";

  AttentionStep step;
  float* partials;     ///< [row of the grid][head][split], for contexts that are split
  unsigned* arrivals;  ///< [row of the grid][GQA group]
  int first_row;
  /// Whether it stores each row's key and value itself, which needs rows of different sequences.
  bool stores_kv;
};

inline constexpr int kFlashWarps = 4;

/// The (row, query head) pairs of one KV head that a block serves. Registers set the limit.
THINBIT_HOST_DEVICE constexpr int flash_queries(int width) {
  return kFlashWarps * (width <= 128 ? 32 : 16);
}
THINBIT_HOST_DEVICE constexpr int flash_shared_bytes(int width) {
  return 2 * width * (flash_queries(width) + 2 * kPagePositions);
}

/// The grid is (KV heads, tiles of queries in all the runs).
struct FlashAttentionParams {
  static constexpr const char* kModule = "flash_attention";

  AttentionStep step;
  const std::uint16_t* queries;
  RowRun runs[kMaxLaunchRuns];
};

}  // namespace thinbit::cuda
