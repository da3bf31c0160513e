#include "cuda/steps/projection/gemm/gemm_plan.h"

#include <algorithm>
#include <limits>

namespace thinbit::cuda {
namespace {

constexpr int kMaxSplits = 8;
constexpr int kWarpgroup = 4;
/// Weights that a block asks for before its input exists. More would hold up the kernel that is
/// making it.
constexpr int kEarlyBytes = 40 * 1024;

/// A plan for blocks of `strips` x `parts` warps in `room` bytes of shared memory. It has no stages
/// if their sums would not fit.
GemmPlan lay_out(const PackedMatrix& matrix, GemmPlan plan, int strips, int parts, int room) {
  const int input_bytes = plan.tile_tokens * tile_token_bytes(plan.input_kind);
  const int weight_bytes = strips * parts * TileFormat(matrix.layout).pair_bytes();
  const int stage_bytes = round_up((parts * input_bytes) + weight_bytes, 1024);
  const int sum_bytes = strips * parts * plan.tile_tokens * kGemmSumPitch * int{sizeof(float)};
  const int tail_bytes = int{sizeof(GemmMemory)} + codebook_bytes(matrix.layout);
  const int useful =
      std::clamp(ceil_div(matrix.strip_pairs(), plan.splits * parts), 3, kGemmMaxStages);
  const int stages =
      sum_bytes + tail_bytes > room ? 0 : std::min(useful, (room - tail_bytes) / stage_bytes);
  plan.strip_groups = ceil_div(matrix.strips(), strips);
  plan.schedule = {.strips = strips,
                   .parts = parts,
                   .stages = stages,
                   .early_stages = std::min(stages, ceil_div(kEarlyBytes, weight_bytes)),
                   .stage_bytes = stage_bytes,
                   .memory_at = std::max(stages * stage_bytes, sum_bytes)};
  plan.shared_bytes = plan.schedule.memory_at + tail_bytes;
  return plan;
}

GemmPlan for_tile(const PackedMatrix& matrix, int tokens, int tile_tokens,
                  const DeviceTraits& device) {
  const bool wgmma = gemm_uses_wgmma(tile_tokens, device.has_wgmma());
  return {.input_kind = gemm_input_kind(matrix.layout, wgmma),
          .tile_tokens = tile_tokens,
          .token_tiles = ceil_div(tokens, tile_tokens),
          .splits = 1};
}

/// Multiply-adds that scale the int8 products of 128 columns, for one row and token.
int scaling_work(const Layout& layout) {
  if (!layout.is_integer()) return 8;
  const int units = kTileColumns / layout.activation_block();
  return pairs_units(layout) ? 3 * units / 2 : 2 * units;
}

/// Cycles that the busiest multiprocessor takes, at rates fitted on an H200. A stage is bound by
/// the warps of the busiest scheduler, or by L2. Each wave of blocks also pays to start, to store
/// and to merge splits.
double estimate(const PackedMatrix& matrix, const GemmPlan& plan, const DeviceTraits& device) {
  const GemmSchedule& schedule = plan.schedule;
  const int waves =
      ceil_div(plan.token_tiles * plan.strip_groups * plan.splits, device.multiprocessors);
  const double tokens = plan.tile_tokens;
  // Cycles to unpack a tile pair. The fit for small batches would give prompts too narrow a tile.
  const double unpacking = plan.token_tiles * plan.tile_tokens > kMostFusedTokens ? 220 : 150;
  const double pair = gemm_uses_wgmma(plan.tile_tokens, device.has_wgmma())
                          ? 560 + (3.2 * tokens)
                          : unpacking + (2.25 * tokens * scaling_work(matrix.layout));
  const double stage =
      std::max((ceil_div(schedule.warps(), 4) + 0.7) * pair, schedule.stage_bytes / 22.0);
  const int stages = ceil_div(matrix.strip_pairs(), plan.splits * schedule.parts);
  const double sums = schedule.strips * tokens;
  const double merge = plan.splits > 1 ? 2600 + (4.5 * sums * plan.splits) : 0;
  return waves * ((stages * stage) + 3800 + (12 * sums) + merge);
}

bool fits(const PackedMatrix& matrix, const GemmPlan& plan) {
  const std::size_t tasks = static_cast<std::size_t>(plan.token_tiles) * plan.strip_groups;
  const std::size_t partials =
      tasks * plan.splits * plan.schedule.strips * kStripRows * plan.tile_tokens;
  return plan.schedule.stages >= 2 &&
         (plan.splits == 1 ||
          (tasks <= kGemmMaxSplitTasks &&
           partials <= gemm_partial_floats(matrix, plan.token_tiles * plan.tile_tokens)));
}

}  // namespace

std::size_t gemm_partial_floats(const PackedMatrix& matrix, int tokens) {
  const std::size_t sums = static_cast<std::size_t>(tokens) * matrix.strips() * kStripRows;
  return std::min(sums * std::min(kMaxSplits, matrix.strip_pairs()), std::size_t{5} << 20);
}

GemmPlan plan_gemm(const PackedMatrix& matrix, int tokens, const DeviceTraits& device,
                   int strip_step) {
  GemmPlan best;
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](GemmPlan plan, int strips) {
    const int most_parts = gemm_most_warps(plan.tile_tokens, device.has_bulk_copies()) / strips;
    const int blocks = plan.token_tiles * ceil_div(matrix.strips(), strips);
    const int most_splits = std::clamp(2 * device.multiprocessors / blocks, 1,
                                       std::min(kMaxSplits, matrix.strip_pairs()));
    for (plan.splits = 1; plan.splits <= most_splits; ++plan.splits) {
      for (int parts = most_parts; parts > 0; --parts) {
        plan = lay_out(matrix, plan, strips, parts, device.shared_bytes_per_block);
        if (!fits(matrix, plan)) continue;
        if (const double cycles = estimate(matrix, plan, device); cycles < least) {
          least = cycles;
          best = plan;
        }
        if (plan.schedule.stages > 2) break;
      }
    }
  };
  const int widest = device.has_wgmma() ? kGemmWideTokens : kGemmWideTokens / 2;
  // Int8 is less exact than wgmma, so it gets no batch that fills a tile of that.
  const int narrowest = tokens > 32 && device.has_wgmma() ? 64 : 16;
  for (int tile = tokens > kGemmNarrowTokens ? narrowest : kGemmNarrowTokens; tile <= widest;
       tile *= 2) {
    const int step = gemm_uses_wgmma(tile, device.has_wgmma()) ? kWarpgroup : strip_step;
    for (int strips = step; strips <= gemm_most_warps(tile, device.has_bulk_copies());
         strips += step)
      consider(for_tile(matrix, tokens, tile, device), strips);
    if (tile >= tokens) break;
  }
  return best;
}

GemmPlan plan_grouped_gemm(const PackedMatrix& matrix, const ExpertBatch& batch,
                           const DeviceTraits& device) {
  const int tile = batch.tile_tokens;
  const GemmPlan plan = for_tile(matrix, batch.max_tiles * tile, tile, device);
  // Narrow tiles are bound by memory, and leave room for the next block to start fetching.
  const int most_blocks = tile > 32 ? 1 : 2 + static_cast<int>(device.has_bulk_copies());
  for (int strips = tile <= 32 ? 4 : 8;; strips /= 2) {
    for (int blocks = most_blocks; blocks > 0; --blocks) {
      const GemmPlan laid = lay_out(matrix, plan, strips, 1, device.shared_bytes_for_each(blocks));
      if (laid.schedule.stages >= (blocks > 1 ? 3 : 2) || (strips == 1 && blocks == 1)) return laid;
    }
  }
}

}  // namespace thinbit::cuda
