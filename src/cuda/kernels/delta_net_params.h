#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernels/sequence_tables.h"

namespace thinbit::cuda {

/// Fewer taps are padded with zeros for the oldest.
inline constexpr int kDeltaTaps = 4;
inline constexpr int kDeltaHistory = kDeltaTaps - 1;

/// A block serves one value head, with this many teams of threads. A team holds a vector of the
/// head's size, four values to a thread.
inline constexpr int kDeltaTeams = 8;
THINBIT_HOST_DEVICE constexpr int delta_threads(int head_size) {
  return kDeltaTeams * head_size / 4;
}

/// A value head's state is its matrix, [key index][value index], and then the convolution's last
/// inputs, [oldest first][query, key, value][index]. Heads that share a query and a key each keep
/// a copy of those, so that no block writes what another reads.
THINBIT_HOST_DEVICE constexpr int delta_state_floats(int head_size) {
  return head_size * (head_size + 3 * kDeltaHistory);
}

/// A value head's constants.
struct DeltaHeadFacts {
  int channels[3];  ///< where its query, key and value start in the input
  int first_output;
  float decay_rate;
  float alpha_bias;
};

/// What both kernels of a gated delta net know.
struct DeltaNetStep {
  SequenceTables sequences;
  const DeltaHeadFacts* heads;
  const float* taps;  ///< [value head][tap][query, key, value][index]
  const float* output_gain;
  float* states;  ///< [sequence][value head]
  const float* input;
  float* output;
  int input_pitch;
  int output_pitch;
  int first_z;  ///< alpha and beta follow z
  float l2_epsilon;
  float output_epsilon;
};

/// The grid is (value heads, rows), and the rows are of different sequences.
struct DeltaDecodeParams {
  static constexpr const char* kModule = "delta_decode";

  DeltaNetStep step;
  int first_row;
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
