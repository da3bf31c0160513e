#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernels/attention_params.h"
#include "cuda/kernels/delta_net_params.h"
#include "cuda/kernels/tiled_input_params.h"

// The resident kernel's program. docs/gpu.md says how it runs.
namespace thinbit::cuda {

/// The most rows in a batch. Products have one form for a lone row, and one for up to this many.
inline constexpr int kResidentRows = 4;

inline constexpr int kWorkerWarps = kDecodeWarps;
inline constexpr int kWorkerThreads = kWorkerWarps * kWarpLanes;
/// The workers, then the streamer, the finisher and the reader.
inline constexpr int kResidentThreads = kWorkerThreads + 3 * kWarpLanes;

/// Blocks pass activations on in letters, which are written and read whole. A reader waits until
/// the stamp is that of the link it wants, so the data is its own flag, and nothing is ever reset.
struct alignas(16) Letter {
  unsigned words[3];
  unsigned stamp;
};

/// A letter holds two floats; or, of a block of 32 int8 values, a lane's eight codes and one of:
/// the first step, any second step, the sums of the codes, the sum of the squares before the gain.
inline constexpr int kLetterFloats = 2;
inline constexpr int kBlockLetters = 4;

/// Where the letters of one form of a vector start. A link of the chain is all the steps that write
/// one vector.
struct Mailbox {
  int link = 0;
  int at = -1;  ///< in a row's mail

  [[nodiscard]] THINBIT_HOST_DEVICE constexpr bool exists() const { return at >= 0; }
};

/// The forms in which a step's output is wanted.
struct Outlet {
  float* plain = nullptr;       ///< the model's buffer, if this is the last that it gets
  const float* gain = nullptr;  ///< of the next norm, which only the codes take
  int plain_pitch = 0;
  Mailbox floats;
  Mailbox codes_by_16;
  Mailbox codes_by_32;
};

/// Of tiles of this layout, so many pairs are copied at once: 9 to 20 KB.
THINBIT_HOST_DEVICE constexpr int stage_pairs(Layout layout) {
  const int bytes = TileFormat(layout).pair_bytes();
  if (bytes <= 1280) return 2 * kWorkerWarps;
  return bytes <= 2560 ? kWorkerWarps : kWorkerWarps / 2;
}

/// A matrix of an integer layout. A task is a strip, or with SwiGLU two: 32 outputs either way.
struct ResidentProduct {
  const std::byte* tiles;
  const float* bias;
  Mailbox prior;  ///< the floats that the epilogue adds to, or gates with
  int layout;     ///< its place in THINBIT_GPU_LAYOUTS
  int strips;
  int task_strips;
  int strip_pairs;
  int stage_pairs;
  int pair_bytes;
  int columns;
  int first_output;
  int outputs;
  float epsilon;
  bool normed;
  InputKind input_kind;
  FusedEpilogue epilogue;
};

/// A few rows of a float layout. A task is a letter's worth of them for one row of the batch.
struct ResidentThinProduct {
  PackedMatrix matrix;
  const float* gain;
  const float* bias;
  float epsilon;
  int first_output;
};

struct alignas(16) ThinProductMemory {
  float outputs[4];
  float of_warps[kWorkerWarps][kLetterFloats + 1];  ///< the last is of the squares
};

/// Passes a vector on in another form, where its writer cannot: rotated, or from a model's buffer.
/// A task is a slab of one row.
struct ResidentRelay {
  const float* plain;  ///< null if it reads the step's input
  const float* signs;  ///< null for no rotation
  int rotation_block;
  int plain_pitch;
  int columns;
};
inline constexpr int kRelayColumns = 8 * kWorkerThreads;

struct ResidentAttention {
  AttentionStep step;
  Mailbox partials;  ///< [head][split], where a context is split
  int team_heads;
  int teams;
  int most_splits[kResidentRows];  ///< by the rows of the batch, less one

  /// A task's scratch memory holds queries and the batch's keys and values in fp16; then the input,
  /// which is those and any gates; then partials.
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr int input_at(int width, int rows) const {
    return 2 * (team_heads * query_pitch(width) + 2 * rows * width);
  }
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr int partials_at(int width, int rows) const {
    return input_at(width, rows) + 4 * (team_heads * (step.gated ? 2 : 1) + 2 * rows) * width;
  }
};
THINBIT_HOST_DEVICE constexpr int partial_letters(int width) { return width / kLetterFloats + 2; }

/// A task is one head of one sequence.
struct ResidentDeltaNet {
  DeltaNetStep step;
  int head_size;
};

template <int kSize>
struct ResidentDeltaMemory {
  DeltaTokenMemory<kSize> token;
  /// Query, key, value and z; then the letters that hold alpha and beta.
  float input[kResidentRows][6][kSize];
  float output[kSize];
};

enum class StepKind : std::uint8_t { kProduct, kThinProduct, kRelay, kAttention, kDeltaNet };

/// Its tasks are dealt round the blocks.
struct alignas(16) ResidentStep {
  StepKind kind = StepKind::kProduct;
  int first_block = 0;
  int scratch_bytes = 0;  ///< lent from the ring to the blocks that have a task
  Mailbox input;
  Outlet outlet;
  union {
    ResidentProduct product{};
    ResidentThinProduct thin;
    ResidentRelay relay;
    ResidentAttention attention;
    ResidentDeltaNet net;
  };
};

inline constexpr int kRingStages = 32;  ///< a lane of the streamer keeps track of each
inline constexpr int kQueuedSteps = 12;
inline constexpr int kQueuedSums = 2;

/// Floats between two rows' partial sums of a strip, [warp][output], staggered over the banks.
inline constexpr int kSumPitch = kWorkerWarps * kStripRows + 8;

/// A block's shared memory begins with this. The queued sums follow, then a product's input and
/// the ring.
struct alignas(128) ResidentMemory {
  ResidentStep steps[kQueuedSteps];
  std::uint64_t step_barriers[2 * kQueuedSteps];
  std::uint64_t sum_barriers[2 * kQueuedSums];
  std::uint64_t ring_barriers[2 * kRingStages];
  Row rows[kResidentRows];
};

struct ResidentSchedule {
  int window_pairs = 0;  ///< columns of a product's input that are in shared memory at once, / 128
  int sum_bytes = 0;  ///< of one strip
  int input_at = 0;
  int worker_input_bytes = 0;
  int ring_at = 0;
  int ring_bytes = 0;
  int top_up_bytes = 0;  ///< another copy starts once no more than this is on its way
  int row_letters = 0;
  int links = 0;
};

struct ResidentParams {
  static constexpr const char* kModule = "resident";

  const ResidentStep* steps;
  SequenceTables sequences;
  Letter* mail;      ///< [row][row_letters]
  unsigned* stamps;  ///< the last that each block has used
  int step_count;
  int rows;
  ResidentSchedule schedule;
  unsigned long long* trace;  // TUNE
  int tune[4];                // TUNE
};

}  // namespace thinbit::cuda
