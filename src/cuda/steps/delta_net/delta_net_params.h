#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/device/sequence_tables.h"

namespace thinbit::cuda {

/// Fewer taps are padded with zeros for the oldest.
inline constexpr int kDeltaKernelSize = 4;
inline constexpr int kDeltaHistory = kDeltaKernelSize - 1;

/// A block serves one value head, with this many lane groups. Each holds a vector of the
/// head's size, four values to a thread.
inline constexpr int kLaneGroups = 8;
THINBIT_HOST_DEVICE constexpr int delta_threads(int head_size) {
  return kLaneGroups * head_size / 4;
}

/// A value head's state is its matrix, [key index][value index], and then the convolution's last
/// inputs, [oldest first][query, key, value][index]. Heads that share a query and a key each keep
/// a copy of those, so that no block writes what another reads.
THINBIT_HOST_DEVICE constexpr int delta_state_floats(int head_size) {
  return head_size * (head_size + 3 * kDeltaHistory);
}

/// A value head's constants.
struct DeltaHeadInfo {
  int channels[3];  ///< where its query, key and value start in the input
  int first_output;
  float decay_rate;
  float alpha_bias;
};

/// What both kernels of a gated delta net know.
struct DeltaNetStep {
  SequenceTables sequences;
  const DeltaHeadInfo* heads;
  const float* taps;  ///< [value head][tap][query, key, value][index]
  const float* output_norm_weight;
  float* states;  ///< [sequence][value head]
  const float* input;
  float* output;
  /// The inputs of the drafts that were checked last, [sequence][draft][log_pitch].
  float* draft_log;
  int most_drafts;
  int log_pitch;
  int value_heads;
  int input_pitch;
  int output_pitch;
  int first_z;  ///< alpha and beta follow z
  float l2_epsilon;
  float output_epsilon;

  [[nodiscard]] THINBIT_HOST_DEVICE float* state(int sequence, int head, int head_size) const {
    return states + (static_cast<std::size_t>(sequence) * value_heads + head) *
                        delta_state_floats(head_size);
  }
  [[nodiscard]] THINBIT_HOST_DEVICE float* logged_draft(int sequence, int draft) const {
    return draft_log + (static_cast<std::size_t>(sequence) * most_drafts + draft) * log_pitch;
  }
};

/// The grid is (value heads, rows). For delta_decode the rows are of different sequences. For
/// delta_check they are the whole batch, in which a sequence's first row is followed by its drafts.
struct DeltaDecodeParams {
  static constexpr const char* kModule = "delta_decode";

  DeltaNetStep step;
  int first_row;
};

/// The grid is (value heads, layers).
struct DeltaAcceptParams {
  static constexpr const char* kModule = "delta_decode";

  const DeltaNetStep* steps;  ///< each with its log as its input
  int sequence;
  int drafts;
};

/// The tokens that decoding takes in at once: a warp finishes each.
THINBIT_HOST_DEVICE constexpr int delta_batch(int head_size) { return head_size == 32 ? 2 : 4; }

/// The shared memory of a block that decodes.
template <int kSize>
struct alignas(16) DeltaTokenMemory {
  float convolved[delta_batch(kSize)][3 * kSize];
  /// Tokens use the two halves in turn, so that one barrier is enough for each.
  float by_key[2][kLaneGroups][kSize];
  float by_query[2][kLaneGroups][kSize];
};

/// The grid is (value heads, runs).
struct DeltaPrefillParams {
  static constexpr const char* kModule = "delta_prefill";

  DeltaNetStep step;
  RowRun runs[kMaxLaunchRuns];
};

inline constexpr int kDeltaChunk = 32;  ///< tokens that the prefill takes in at once

/// The prefill's shared memory. Rows are padded against bank conflicts.
template <int kSize>
struct DeltaChunkMemory {
  float inputs[kDeltaHistory + kDeltaChunk][3 * kSize];
  float values[kDeltaChunk][kSize + 4];  ///< later the outputs
  float overlaps[kDeltaChunk][kDeltaChunk];
  float log_decays[kDeltaChunk];  ///< base 2, from the start of the chunk through each token
  float betas[kDeltaChunk];
  std::uint16_t queries[kDeltaChunk][kSize + 8];  ///< these four are fp16
  std::uint16_t keys[kDeltaChunk][kSize + 8];
  std::uint16_t scores[kDeltaChunk][kDeltaChunk + 8];
  std::uint16_t solver[kDeltaChunk][kDeltaChunk + 8];
};

}  // namespace thinbit::cuda
