#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/kv_type.h"
#include "cuda/device/byte_ring.h"
#include "cuda/device/image_place.h"
#include "cuda/device/sequence_tables.h"
#include "cuda/steps/projection/input/tiled_input_params.h"
#include "model/formulas.h"

namespace thinbit::cuda {

inline constexpr int kPagePositions = kPageTokens;

/// The most dimensions of a head for which one warp has registers.
inline constexpr int kMaxWarpWidth = 256;

/// Kernels exist for head widths 64, 128, 256 and 512. A smaller head is padded with zeros.
THINBIT_HOST_DEVICE constexpr int head_width(int head_size) {
  if (head_size <= 128) return head_size <= 64 ? 64 : 128;
  return head_size <= 256 ? 256 : 512;
}

/// Two warps share a wide head by its dimensions, and add up their parts of each score.
THINBIT_HOST_DEVICE constexpr int head_warps(int width) { return width > kMaxWarpWidth ? 2 : 1; }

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

/// Where the heads of each role start in a row of the input.
struct HeadColumns {
  int query_stride;  ///< from one query head to the next, and from one gate to the next
  int first_key;
  int first_value;
  int first_gate;  ///< 0 without gates

  /// Query, key and value heads, in that order.
  static constexpr HeadColumns plain(int heads, int kv_heads, int head_size) {
    return {head_size, heads * head_size, (heads + kv_heads) * head_size, 0};
  }
};

/// What all the kernels of an attention step know.
struct AttentionStep {
  SequenceTables sequences;  ///< with the page table of this cache's pool
  KvPages cache;
  const float* input;
  float* output;
  const double* turns;           ///< RoPE frequencies, in turns per position
  const std::uint8_t* axes;      ///< Rope::axes; null without M-RoPE
  const ImagePlace* places;      ///< for each row of the batch
  const float* sinks;            ///< each head's, in base 2; null for none
  const float* norm_weights[3];  ///< by HeadRole; null for no norm
  float norm_epsilons[3];
  HeadColumns columns;
  int input_pitch;
  int output_pitch;
  int heads;
  int kv_heads;
  int head_size;
  int rotated_pairs;
  int window;  ///< 0 for none
  float mscale;
  float scale;  ///< multiplies the scores; 0 for 1 / sqrt(head_size)
  QueryTemperature temperature;
  bool adjacent_pairs;
  bool shares_cache;  ///< whether an earlier step stores the keys and values

  /// Where a head starts in a row of the input.
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr int column(HeadRole role, int head) const {
    if (role == HeadRole::kQuery) return head * columns.query_stride;
    return (role == HeadRole::kKey ? columns.first_key : columns.first_value) + head * head_size;
  }
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr bool gated() const { return columns.first_gate != 0; }
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr int gate_column(int head) const {
    return columns.first_gate + head * columns.query_stride;
  }
  /// How many positions a row at `position` attends to.
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr int visible(int position) const {
    return position + 1 - window_start(position, window);
  }
  [[nodiscard]] THINBIT_HOST_DEVICE const float* input_head(int row, HeadRole role,
                                                            int head) const {
    return input + static_cast<std::ptrdiff_t>(row) * input_pitch + column(role, head);
  }
  /// A head's output gate, or null if there is none.
  [[nodiscard]] THINBIT_HOST_DEVICE const float* gate(int row, int head) const {
    return gated() ? input_head(row, HeadRole::kQuery, head) + columns.first_gate : nullptr;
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
  int first_row;
};

inline constexpr int kDecodeWarps = 8;
inline constexpr int kWarpPositions = 16;  ///< the rows of an mma
inline constexpr int kGqaHeads = 8;        ///< an mma's columns: query heads served together
inline constexpr int kMaxSplits = 32;

/// The warps of a block, or pairs of them, that each make a partial result over positions of their
/// own.
THINBIT_HOST_DEVICE constexpr int block_partials(int width) {
  return kDecodeWarps / head_warps(width);
}
THINBIT_HOST_DEVICE constexpr int sweep_positions(int width) {
  return block_partials(width) * kWarpPositions;
}
/// Up to here, one more sweep is quicker than merging splits.
THINBIT_HOST_DEVICE constexpr int min_split_positions(int width) {
  return 2 * sweep_positions(width);
}

/// The most splits that any position of the context is cut into. The first begins at a multiple of
/// kWarpPositions, which may be before the window does.
constexpr int useful_splits(const AttentionStep& step) {
  const int positions =
      step.visible(step.sequences.context - 1) + (step.window != 0 ? kWarpPositions - 1 : 0);
  const int splits = ceil_div(positions, min_split_positions(head_width(step.head_size)));
  return splits < kMaxSplits ? splits : kMaxSplits;
}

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

/// Floats through which the two warps of a wide head add up their scores.
inline constexpr int kScoreFloats = 16 * kWarpLanes;

/// The most that a stage of keys or values takes.
inline constexpr int kKvStageBytes = 16 * 1024;

/// Shared memory for AttentionInputs, with the keys and values of up to `rows` rows of the batch.
THINBIT_HOST_DEVICE constexpr int attention_input_bytes(int width, int rows) {
  const int halves = (kGqaHeads * query_pitch(width)) + (2 * rows * width);
  const int scores = head_warps(width) > 1 ? block_partials(width) * kScoreFloats : 0;
  return (2 * halves) + (4 * (2 * rows * width > scores ? 2 * rows * width : scores));
}

/// Shared memory for the partials of a block's warps, over `heads` heads.
THINBIT_HOST_DEVICE constexpr int attention_partial_bytes(int width, int heads) {
  return 4 * block_partials(width) * heads * partial_floats(width);
}

/// The consumer warps, and one that copies keys and values.
inline constexpr int kDecodeThreads = (kDecodeWarps + 1) * kWarpLanes;

/// A block's shared memory is a ring's barriers, the AttentionInputs, and from here the ring.
THINBIT_HOST_DEVICE constexpr int decode_ring_at(int width) {
  return (16 * kRingStages) + attention_input_bytes(width, 1);
}

/// The grid is (GQA groups, rows, splits), with up to kGqaHeads query heads in a group.
struct DecodeAttentionParams {
  static constexpr const char* kModule = "decode_attention";

  AttentionStep step;
  float* partials;     ///< [row of the grid][head][split], for contexts that are split
  unsigned* arrivals;  ///< [row of the grid][GQA group]
  int first_row;
  /// Whether it stores each row's key and value itself, which needs rows of different sequences.
  bool stores_kv;
  TileTarget tiled_output;  ///< by row of the grid; it needs whole blocks in a head, and no norm
};

/// The grid is (KV heads, tiles of queries in all the runs).
struct FlashAttentionParams {
  static constexpr const char* kModule = "flash_attention";

  AttentionStep step;
  const std::uint16_t* queries;
  RowRun runs[kMaxLaunchRuns];
  bool sees_whole_images;  ///< whether a row also sees the ImagePlace::later positions
};

}  // namespace thinbit::cuda
