#include "cuda/resident/plan.h"

#include <algorithm>

namespace thinbit::cuda {
namespace {

constexpr int kInputAt = sizeof(ResidentMemory);

/// Shared memory for a matmul's input: on an RTX, 4 rows of 6,144 columns. More comes in slabs.
int most_input_bytes(const DeviceTraits& device) {
  return std::min(device.shared_bytes_per_block - (63 * 1024), 96 * 1024);
}

ResidentSchedule lay_out(const ResidentProgram& program, int rows, int codebook,
                         const DeviceTraits& device) {
  constexpr int kSlabStep = 2 * kConsumerWarps;  // a multiple of every layout's stage
  int pairs = kSlabStep;
  int tile_bytes = tile_token_bytes(InputKind::kInt8By32);
  for (const ResidentStep& step : program.steps) {
    if (step.kind != StepKind::kMatmul) continue;
    pairs = std::max(pairs, round_up(step.matmul.strip_pairs, kSlabStep));
    tile_bytes = std::max(tile_bytes, tile_token_bytes(step.matmul.input_kind));
  }
  pairs = std::min(pairs, most_input_bytes(device) / (rows * tile_bytes) / kSlabStep * kSlabStep);
  const int ring_at = kInputAt + (pairs * rows * tile_bytes);
  return {.slab_pairs = pairs,
          .consumer_input_bytes = pairs / kConsumerWarps * rows * tile_bytes,
          .ring_at = ring_at,
          .ring_bytes = device.shared_bytes_per_block - ring_at - codebook,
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
  return {program, lay_out(program, 1, codebook, device),
          lay_out(program, kResidentRows, codebook, device)};
}

}  // namespace thinbit::cuda
