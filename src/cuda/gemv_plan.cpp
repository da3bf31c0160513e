#include "cuda/gemv_plan.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"

namespace thinbit::cuda {
namespace {

constexpr int kFloatBytes = sizeof(float);
constexpr int kBarrierBytes = 16 * kGemvMaxStages;
constexpr int kPartialBudget = 16 * 1024;

/// Everything but the ring, which goes last.
GemvSchedule lay_out(const PackedMatrix& matrix, int tokens, int block_strips, int warps) {
  const int chunks = ceil_div(matrix.columns, kChunkColumns);
  const int columns = matrix.layout.is_integer() ? chunks * kChunkColumns : 0;
  const int units = columns / matrix.layout.activation_block();
  const int strip_partials = tokens * warps * kStripRows * kFloatBytes;

  GemvSchedule schedule{.warps = warps};
  schedule.round_strips = std::clamp(kPartialBudget / strip_partials, 1, block_strips);
  schedule.code_pitch = columns + 32;  // staggers the tokens over the banks
  const auto place = [&end = schedule.shared_bytes](int bytes) {
    return std::exchange(end, end + round_up(bytes, 128));
  };
  place(kBarrierBytes);
  schedule.codes_at = place(tokens * schedule.code_pitch);
  schedule.units_at = place(units * (tokens == 1 ? 1 : round_up(tokens, 2)) * 2 * kFloatBytes);
  schedule.squares_at = place(tokens * chunks * kFloatBytes);
  schedule.partials_at = place(schedule.round_strips * strip_partials);
  schedule.ring_at = place(0);
  return schedule;
}

/// The most warps, and at least `min_warps`, for which `budget` holds a ring of `min_stages`.
std::optional<GemvSchedule> fit(const PackedMatrix& matrix, int tokens, int block_strips,
                                int budget, int min_warps, int min_stages) {
  const int pairs = matrix.strip_pairs();
  for (int most = kGemvMaxWarps; most >= min_warps; --most) {
    const int strip_stages = ceil_div(pairs, most);
    const int warps = ceil_div(pairs, strip_stages);  // the fewest that are as quick
    GemvSchedule schedule = lay_out(matrix, tokens, block_strips, warps);
    const int stage_bytes = warps * TileFormat(matrix.layout).pair_bytes();
    const int useful = std::min(block_strips * strip_stages, kGemvMaxStages);
    schedule.stages = std::min(useful, (budget - schedule.shared_bytes) / stage_bytes);
    if (schedule.stages >= std::min(useful, min_stages)) {
      schedule.shared_bytes += schedule.stages * stage_bytes;
      return schedule;
    }
  }
  return std::nullopt;
}

}  // namespace

GemvPlan plan_gemv(const PackedMatrix& matrix, int tokens, const DeviceTraits& device) {
  const int blocks = std::min(matrix.strips(), device.multiprocessors);
  const int block_strips = ceil_div(matrix.strips(), blocks);
  const int whole = device.shared_bytes_per_block;

  // With dependent launch, half a multiprocessor is left for the next kernel to fetch into.
  if (tokens == 1 && device.dependent_launch) {
    const int half = device.shared_bytes_for_each(2);
    if (const auto schedule = fit(matrix, 1, block_strips, half, 4, 3)) {
      return {1, blocks, *schedule};
    }
  }
  for (int share = tokens;; share = ceil_div(share, 2)) {
    if (const auto schedule = fit(matrix, share, block_strips, whole, 4, 3)) {
      return {share, blocks, *schedule};
    }
    if (const auto schedule = fit(matrix, share, block_strips, whole, 2, 2)) {
      return {share, blocks, *schedule};
    }
    if (share == 1) {
      fail("a matrix of {} columns is too wide for the {} KB of shared memory of {}",
           matrix.columns, whole / 1024, device.name);
    }
  }
}

}  // namespace thinbit::cuda
