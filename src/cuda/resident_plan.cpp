#include "cuda/resident_plan.h"

#include <algorithm>
#include <cstdlib>  // TUNE

namespace thinbit::cuda {
namespace {

int tune(const char* name, int otherwise) {                  // TUNE
  const char* text = std::getenv(name);                      // TUNE
  return text != nullptr ? std::atoi(text) : otherwise;      // TUNE
}  // TUNE

/// Room for four rows of 6,144 columns. A wider input is taken in windows.
constexpr int kMostInputBytes = 36 * 1024;
constexpr int kTopUpBytes = 20 * 1024;

int sum_bytes(int rows) { return rows * kSumPitch * static_cast<int>(sizeof(float)); }

int input_at(int rows) {
  return round_up(static_cast<int>(sizeof(ResidentMemory)) + (kQueuedSums * sum_bytes(rows)), 128);
}

ResidentSchedule lay_out(const ResidentProgram& program, int rows, const DeviceTraits& device) {
  constexpr int kWindowStep = 2 * kWorkerWarps;  // a multiple of every layout's stage
  int pairs = kWindowStep;
  int tile_bytes = tile_token_bytes(InputKind::kInt8By32);
  for (const ResidentStep& step : program.steps) {
    if (step.kind != StepKind::kProduct) continue;
    pairs = std::max(pairs, round_up(step.product.strip_pairs, kWindowStep));
    tile_bytes = std::max(tile_bytes, tile_token_bytes(step.product.input_kind));
  }
  pairs = std::min(pairs, kMostInputBytes / (rows * tile_bytes) / kWindowStep * kWindowStep);
  const int ring_at = input_at(rows) + (pairs * rows * tile_bytes);
  return {.window_pairs = pairs,
          .sum_bytes = sum_bytes(rows),
          .input_at = input_at(rows),
          .worker_input_bytes = pairs / kWorkerWarps * rows * tile_bytes,
          .ring_at = ring_at,
          .ring_bytes = std::min(device.shared_bytes_per_block - ring_at, tune("T_RING", 999) * 1024),
          .top_up_bytes = tune("T_TOP", kTopUpBytes / 1024) * 1024,
          .row_letters = program.row_letters,
          .links = program.links};
}

}  // namespace

std::optional<ResidentPlan> plan_resident(std::span<const BoundStep> body,
                                          std::span<const BoundStep> head, int blocks,
                                          const DeviceTraits& device) {
  const int least_ring = device.shared_bytes_per_block - input_at(kResidentRows) - kMostInputBytes;
  std::optional<ResidentProgram> program = write_program(body, head, blocks, least_ring);
  if (!program) program = write_program(body, {}, blocks, least_ring);
  if (!program) return std::nullopt;
  return ResidentPlan{*program, lay_out(*program, 1, device),
                      lay_out(*program, kResidentRows, device)};
}

}  // namespace thinbit::cuda
