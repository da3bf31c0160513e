#include "cuda/resident/plan.h"

#include <algorithm>
#include <span>

namespace thinbit::cuda {
namespace {

constexpr int kInputAt = sizeof(ResidentMemory);
constexpr int kMostStageBytes = 20 * 1024;

/// Shared memory for a matmul's input: on an RTX, 4 rows of 6,144 columns. More comes in slabs.
int most_input_bytes(const DeviceTraits& device) {
  return std::min(device.shared_bytes_per_block - (63 * 1024), 96 * 1024);
}

/// A lead of 12 KB keeps 27 to 37 KB on their way, and cp.async, which takes a while to ask, needs
/// 12 KB more. On the quickest memory that is too little for matmuls that outlast the ring, while
/// shorter ones lose more by slower hand-offs than they would gain.
int lead_bytes(const ResidentProgram& program, int blocks, const DeviceTraits& device) {
  constexpr double kLatency = 0.67e-6;
  double bytes = 0;
  double matmuls = 0;
  for (const ResidentStep& step : std::span(program.steps).first(program.body_steps)) {
    if (step.kind != StepKind::kMatmul) continue;
    bytes += 1.0 * step.matmul.strips * step.matmul.strip_pairs * step.matmul.pair_bytes;
    matmuls += 1;
  }
  const bool outlasts_ring = bytes > matmuls * blocks * device.shared_bytes_per_block;
  const int for_bandwidth = static_cast<int>(kLatency * device.peak_bandwidth / blocks);
  return std::max((device.has_bulk_copies() ? 12 : 24) * 1024,
                  outlasts_ring ? std::min(for_bandwidth, 24 * 1024) : 0);
}

ResidentSchedule lay_out(const ResidentProgram& program, int rows, int codebook, int blocks,
                         const DeviceTraits& device) {
  constexpr int kSlabStep = 2 * kConsumerWarps;  // a multiple of every layout's stage
  int pairs = kSlabStep;
  int least_pairs = 0;  // for the matmuls that take one row at a time, and no slabs
  int least_ring = 2 * kMostStageBytes;
  int tile_bytes = tile_token_bytes(InputKind::kInt8By32);
  int widest_head = 0;
  for (const ResidentStep& step : program.steps) {
    least_ring = std::max(least_ring, step.scratch_bytes);
    if (step.kind == StepKind::kAttention)
      widest_head = std::max(widest_head, step.attention.step.head_size);
    if (step.kind != StepKind::kMatmul) continue;
    if (rows == 1 || step.matmul.is_routed())
      least_pairs =
          std::max(least_pairs, round_up(ceil_div(step.matmul.strip_pairs, rows), kSlabStep));
    pairs = std::max(pairs, round_up(step.matmul.strip_pairs, kSlabStep));
    tile_bytes = std::max(tile_bytes, tile_token_bytes(step.matmul.input_kind));
  }
  pairs = std::min(pairs, most_input_bytes(device) / (rows * tile_bytes) / kSlabStep * kSlabStep);
  const bool is_wide = least_pairs > pairs;
  pairs = std::max(pairs, least_pairs);
  const int ring_at = kInputAt + std::max(pairs * rows * tile_bytes,
                                          attention_input_bytes(head_width(widest_head), rows));
  if (is_wide && ring_at + least_ring + codebook > device.shared_bytes_per_block)
    throw Declined("a matrix is too wide for the card's shared memory");
  return {.slab_pairs = pairs,
          .consumer_input_bytes = pairs / kConsumerWarps * rows * tile_bytes,
          .ring_at = ring_at,
          .ring_bytes = device.shared_bytes_per_block - ring_at - codebook,
          .lead_bytes = lead_bytes(program, blocks, device),
          .shared_bytes = device.shared_bytes_per_block,
          .row_packets = program.row_packets,
          .links = program.links};
}

/// Shared memory for the steps' codebooks, which take turns in it.
int codebook_room(std::span<const BoundStep> steps) {
  int bytes = 0;
  const auto consider = [&](const auto& step) {
    if constexpr (requires { step.matrices; }) {
      for (const BoundMatrix& part : step.matrices)
        bytes = std::max(bytes, codebook_bytes(part.matrix.layout));
    }
  };
  for (const BoundStep& step : steps) std::visit(consider, step);
  return bytes;
}

}  // namespace

ResidentPlan plan_resident(std::span<const BoundStep> body, std::span<const BoundStep> head,
                           int blocks, const DeviceTraits& device) {
  const int codebook = std::max(codebook_room(body), codebook_room(head));
  const int least_ring =
      device.shared_bytes_per_block - kInputAt - most_input_bytes(device) - codebook;
  ResidentProgram program;
  try {
    program = write_program(body, head, blocks, least_ring);
  } catch (const Declined&) {
    program = write_program(body, {}, blocks, least_ring);
  }
  return {program, lay_out(program, 1, codebook, blocks, device),
          lay_out(program, kResidentRows, codebook, blocks, device)};
}

}  // namespace thinbit::cuda
