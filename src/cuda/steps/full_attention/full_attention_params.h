#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/device/batch_runs.h"
#include "cuda/steps/attention/attention_params.h"

namespace thinbit::cuda {

inline constexpr int kHeadRoles = 3;

/// head_width(), with two more: MiniLM has heads of 32, and vision encoders of 72 or 80.
constexpr int full_head_width(int head_size) {
  if (head_size <= 32) return 32;
  return head_size > 64 && head_size <= 80 ? 80 : head_width(head_size);
}

/// A batch's queries, keys and values in fp16, as [HeadRole][head][row][width].
struct StagedHeads {
  std::uint16_t* halves;
  int heads;
  int rows;

  [[nodiscard]] THINBIT_HOST_DEVICE std::uint16_t* at(HeadRole role, int head, int row,
                                                      int width) const {
    const std::ptrdiff_t plane = static_cast<int>(role) * heads + head;
    return halves + (plane * rows + row) * width;
  }
};

/// Where a step's queries, keys or values are.
struct HeadSource {
  const float* values;
  const float* norm_weight;  ///< null for no norm
  int pitch;
  float epsilon;
};

/// The grid is the rows. A thread has two dimensions, of every so many heads. Dynamic shared memory
/// holds a float for each head of each role.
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
