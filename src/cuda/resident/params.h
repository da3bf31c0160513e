#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/device/byte_ring.h"
#include "cuda/steps/attention/attention_params.h"
#include "cuda/steps/combine/combine_params.h"
#include "cuda/steps/delta_net/delta_net_params.h"
#include "cuda/steps/projection/input/tiled_input_params.h"

// The resident kernel's program. docs/gpu.md says how it runs.
namespace thinbit::cuda {

/// The most rows in a batch. Matmuls have one form for a lone row, and one for up to this many.
inline constexpr int kResidentRows = 4;

inline constexpr int kConsumerWarps = kDecodeWarps;
inline constexpr int kConsumerThreads = kConsumerWarps * kWarpLanes;
/// The consumer warps, then the producer, epilogue and scheduler warps.
inline constexpr int kResidentThreads = kConsumerThreads + 3 * kWarpLanes;

/// Blocks exchange activations in flagged packets, each stored and loaded atomically. A reader
/// polls until the epoch is that of its link, so the data is its own flag, and is never reset.
struct alignas(16) Packet {
  unsigned words[3];
  unsigned epoch;
};

/// A packet holds two floats; or a quarter of a block of 32 int8 values, as Int8Tile stores it.
inline constexpr int kPacketFloats = 2;
inline constexpr int kBlockPackets = 4;

/// Where the packets of one form of a vector start. A link is all the steps that write one vector.
struct ExchangeSlot {
  int link = 0;
  int at = -1;  ///< offset in a row's exchange buffer

  [[nodiscard]] THINBIT_HOST_DEVICE constexpr bool exists() const { return at >= 0; }
};

/// The forms in which a step's output is wanted.
struct StepOutput {
  float* plain = nullptr;              ///< the model's buffer, if this is the last that it gets
  const float* norm_weight = nullptr;  ///< the next norm's weight, applied only to the codes
  int plain_pitch = 0;
  ExchangeSlot floats;
  ExchangeSlot codes_by_16;
  ExchangeSlot codes_by_32;
  ExchangeSlot squares;  ///< for that norm: a packet with the sum of each block
};

/// The tile pairs of this layout in one pipeline stage: 9 to 20 KB.
THINBIT_HOST_DEVICE constexpr int stage_pairs(Layout layout) {
  const int bytes = TileFormat(layout).pair_bytes();
  if (bytes <= 1280) return 2 * kConsumerWarps;
  return bytes <= 2560 ? kConsumerWarps : kConsumerWarps / 2;
}

/// Makes one row's chosen experts into one matrix. Their gate and up matrices are stacked, and each
/// output takes its expert's weight. Their down matrices stand side by side, which adds them up.
struct ResidentRouting {
  const float* scales;  ///< multiply the experts' weights, or null
  ExchangeSlot logits;  ///< does not exist for a plain matrix
  ExchangeSlot shared;  ///< a shared expert's output, which the down matmul gates and adds
  RoutingRule rule;
  int expert_strips;
  int expert_pairs;  ///< in a strip
  /// Blocks of 32 zeros after each expert's outputs, which fill the down matrix's last tile.
  std::uint8_t padding_blocks;
  bool weighs;   ///< whether the outputs take the weights
  bool adds_up;  ///< whether it is the down matmul
};

/// A matrix of an integer layout. A task is a strip, or with SwiGLU two: 32 outputs either way.
struct ResidentMatmul {
  const std::byte* tiles;
  const float* bias;     ///< as ProjectionOutput has it
  ExchangeSlot prior;    ///< the floats that the epilogue adds to, or gates with
  ExchangeSlot squares;  ///< the input's sums of squares, if it is normed
  ExchangeSlot parts;    ///< [split-K task][part][lane]
  int layout;            ///< its place in THINBIT_GPU_LAYOUTS
  int strips;
  int task_strips;
  int strip_pairs;
  int part_pairs;  ///< tile pairs in a split-K part; 0 without split-K
  int stage_pairs;
  int pair_bytes;
  int input_packets;
  int first_output;
  int outputs;
  float epsilon;
  InputKind input_kind;
  FusedEpilogue epilogue;
  Activation activation;
  /// With experts, each row has a matrix of its own, and gets assignments of its own in which the
  /// step's slots are moved to that row.
  ResidentRouting routing;

  [[nodiscard]] THINBIT_HOST_DEVICE constexpr bool is_routed() const {
    return routing.logits.exists();
  }
};

/// A few rows of a float layout. A task is a packet's worth of them for one row of the batch.
struct ResidentSkinnyGemv {
  PackedMatrix matrix;
  const float* norm_weight;
  const float* bias;
  float epsilon;
  int first_output;
};

struct alignas(16) SkinnyGemvMemory {
  float of_warps[kConsumerWarps][kPacketFloats + 1];  ///< the last is the sum of squares
};

/// Requantises or rotates a vector whose writer cannot. A task is a slab of one row.
struct ResidentRequantize {
  const float* plain;  ///< a model's buffer; null if it reads the step's input
  const float* signs;  ///< a Hadamard rotation's signs, or null
  int rotation_block;
  int plain_pitch;
  int columns;
};
inline constexpr int kRequantizeColumns = kConsumerThreads;
inline constexpr int kRotationColumns = 8 * kConsumerThreads;

struct RotationMemory {
  float values[kRotationColumns];
  float weighted[kRotationColumns];
};

/// A task is kRequantizeColumns of one row.
struct ResidentCombine {
  CombineRule rule;
  ExchangeSlot squares;  ///< the input's sums of squares, if it is normed
  ExchangeSlot added;
  ExchangeSlot gate;
};

/// A way to cut attention into tasks.
struct GqaGrouping {
  int heads;
  int count;
  int most_splits;
};

struct ResidentAttention {
  /// If it shares a cache, the keys and values have the columns and norms of that cache's owner.
  AttentionStep step;
  ExchangeSlot kv_input;  ///< the step's input, or that of the owner
  ExchangeSlot partials;  ///< [head][64 dimensions][split][lane], where a context is split
  GqaGrouping whole;      ///< large groups, which read the cache the fewest times
  GqaGrouping narrow;     ///< small groups, quicker while there are blocks enough
};

/// A task is one head of one sequence.
struct ResidentDeltaNet {
  DeltaNetStep step;
  int head_size;
};

template <int kSize>
struct ResidentDeltaMemory {
  DeltaTokenMemory<kSize> token;
  float outputs[delta_batch(kSize)][kSize];
};

enum class StepKind : std::uint8_t {
  kMatmul,
  kSkinnyGemv,
  kRequantize,
  kRotation,
  kCombine,
  kAttention,
  kDeltaNet,
  kEnd
};

/// One instruction of the program. Its tasks go to the blocks round-robin.
struct alignas(16) ResidentStep {
  StepKind kind = StepKind::kMatmul;
  int spared_blocks = 0;  ///< the first so many get none
  int first_block = 0;    ///< among the other blocks, the one with task 0
  int scratch_bytes = 0;  ///< lent from the ring to the blocks that have a task
  ExchangeSlot input;
  StepOutput output;
  union {
    ResidentMatmul matmul{};
    ResidentSkinnyGemv skinny;
    ResidentRequantize requantize;
    ResidentCombine combine;
    ResidentAttention attention;
    ResidentDeltaNet net;
  };
};

/// Split-K for the tasks left over after whole waves: several blocks share each, by its columns.
/// They do it first, so that its partial sums can travel while they go on.
struct SplitKTask {
  int index;
  int strips;      ///< 0 if this block has no part in one
  int first_pair;  ///< a multiple of kConsumerWarps
  int pairs;
  int part;
  int parts;
};
inline constexpr int kMostParts = 4;

/// A block's share of a step: all its tasks of a matmul, or one task of any other.
struct ResidentTask {
  int index;   ///< the task's index in its row; for a matmul, the first task's
  int stride;  ///< from one task of a matmul to the next
  int row;
  /// Counts a matmul's strips, a delta net's rows, or attention's positions from `cached_end`,
  /// whose keys and values are in the batch.
  int count;
  int cached_end;
  GqaGroup gqa;
  Split split;
  SplitKTask split_k;
};

struct Assignment {
  ResidentStep step;
  ResidentTask task;
};

/// One strip's partial sums: [consumer][output][row of the batch, or part of a lone row].
struct alignas(16) ConsumerSums {
  float of_consumer[kConsumerWarps][kStripRows * kResidentRows];
};

inline constexpr int kQueuedAssignments = 7;
inline constexpr int kQueuedSums = 2;

/// A block's shared memory begins with this. A matmul's input follows, the ring, and any codebook.
struct alignas(128) ResidentMemory {
  ConsumerSums sums[kQueuedSums];
  Assignment assignments[kQueuedAssignments];
  ResidentStep step;  ///< the step that the scheduler warp is distributing
  std::uint64_t assignment_barriers[2 * kQueuedAssignments];
  std::uint64_t sum_barriers[2 * kQueuedSums];
  std::uint64_t ring_barriers[2 * kRingStages];
  Row rows[kResidentRows];
  int codebook;  ///< the one that is loaded, or -1
};

static_assert(sizeof(ResidentMemory) <= 12 * 1024,
              "more would cost an RTX card the fourth stage of a ternary 8B's ring");

struct ResidentSchedule {
  int slab_pairs = 0;  ///< columns of a matmul's input that are in shared memory at once, / 128
  int consumer_input_bytes = 0;
  int ring_at = 0;
  int ring_bytes = 0;
  int lead_bytes = 0;  ///< see RingProducer
  int shared_bytes = 0;
  int row_packets = 0;
  int links = 0;
};

struct ResidentParams {
  static constexpr const char* kModule = "resident";

  const ResidentStep* steps;
  SequenceTables sequences;
  Packet* packets;   ///< [row][row_packets]
  unsigned* epochs;  ///< the last that each block has used
  int step_count;
  int rows;
  ResidentSchedule schedule;
};

}  // namespace thinbit::cuda
