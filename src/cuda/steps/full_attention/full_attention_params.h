#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/device/batch_runs.h"
#include "cuda/steps/attention/flash_plan.h"

namespace thinbit::cuda {

inline constexpr int kHeadRoles = 3;

/// head_width(), with two more: MiniLM has heads of 32, and vision encoders of 72 or 80.
constexpr int full_head_width(int head_size) {
  if (head_size <= 32) return 32;
  return head_size > 64 && head_size <= 80 ? 80 : head_width(head_size);
}

/// Zeros follow a batch's keys and values, so that the last tile can be copied whole.
inline constexpr int kStagedPadding = wgmma_flash_positions(32);

/// A batch's heads in fp16, as [HeadRole][head]. Queries are then [row][width]. Keys and values are
/// [width / 16][row][16] with wgmma's 32-byte swizzle, so TMA copies a tile of them as it lies.
struct StagedHeads {
  std::uint16_t* halves;
  int heads;
  int rows;

  [[nodiscard]] THINBIT_HOST_DEVICE constexpr int padded_rows() const {
    return rows + kStagedPadding;
  }
  /// Where eight dimensions of a row begin. `piece` counts those.
  [[nodiscard]] THINBIT_HOST_DEVICE std::uint16_t* at(HeadRole role, int head, int row, int piece,
                                                      int width) const {
    const std::ptrdiff_t index = static_cast<int>(role) * heads + head;
    const int at = role == HeadRole::kQuery
                       ? row * width + 8 * piece
                       : 16 * ((piece >> 1) * padded_rows() + row) + 8 * ((piece ^ (row >> 2)) & 1);
    return halves + index * padded_rows() * width + at;
  }
};

/// Where a step's queries, keys or values are.
struct HeadSource {
  const float* values;
  const float* norm_weight;  ///< null for no norm
  int pitch;
  float epsilon;
};

/// The grid is the padded rows. A thread has two dimensions, of every so many heads. Dynamic shared
/// memory holds a float for each head of each role.
struct StageHeadsParams {
  static constexpr const char* kModule = "stage_heads";

  HeadSource sources[kHeadRoles];  ///< by HeadRole
  StagedHeads staged;
  const float* turns;  ///< see FullAttention; null for no RoPE
  int turns_pitch;
  int rope_pairs;  ///< of each part of a head
  int head_size;
  int width;
  float scale;  ///< multiplies the scores
};

/// The grid is (heads, tiles of the batch's rows).
struct FullAttentionParams {
  static constexpr const char* kModule = "full_attention";

  StagedHeads staged;
  BatchRuns runs;
  float* output;
  int output_pitch;
  int head_size;
};

}  // namespace thinbit::cuda
