#include "cuda/steps/projection/gemm/gemm_plan.h"

#include <algorithm>
#include <limits>

namespace thinbit::cuda {
namespace {

constexpr int kMaxSplits = 16;
constexpr int kBarrierBytes = 16 * kGemmMaxStages;

/// Shared memory after the ring.
int tail_bytes(const Layout& layout) { return kBarrierBytes + codebook_bytes(layout); }

/// The most warps that leave room for two stages.
GemmPlan fit(const PackedMatrix& matrix, int tokens, int tile_tokens, const DeviceTraits& device) {
  const int input_bytes =
      tile_tokens * tile_token_bytes(gemm_input_kind(matrix.layout, device.has_wgmma()));
  const int fewest_warps = device.has_wgmma() ? 4 : 1;
  GemmPlan plan{.tile_tokens = tile_tokens, .token_tiles = ceil_div(tokens, tile_tokens)};
  for (plan.warps = gemm_most_warps(tile_tokens, device.has_wgmma());; plan.warps /= 2) {
    plan.stage_bytes =
        round_up(input_bytes + (plan.warps * TileFormat(matrix.layout).pair_bytes()), 1024);
    for (plan.blocks_per_sm = gemm_blocks_per_sm(tile_tokens, device.has_wgmma());;
         --plan.blocks_per_sm) {
      const int room = device.shared_bytes_for_each(plan.blocks_per_sm) - tail_bytes(matrix.layout);
      plan.stages = std::min(kGemmMaxStages, room / plan.stage_bytes);
      if (plan.stages >= 3 || plan.blocks_per_sm == 1) break;
    }
    if (plan.stages >= 2 || plan.warps == fewest_warps) break;
  }
  plan.strip_groups = ceil_div(matrix.strips(), plan.warps);
  return plan;
}

/// Cycles that the busiest multiprocessor takes, at rates fitted on an H100. A stage is bound by
/// the tensor cores, by unpacking and scaling, or by L2; fewer than seven warps leave gaps. Each
/// wave of blocks also pays to start, to store and to merge splits.
double estimate(const PackedMatrix& matrix, const GemmPlan& plan, const DeviceTraits& device) {
  const int blocks =
      ceil_div(plan.token_tiles * plan.strip_groups * plan.splits, device.multiprocessors);
  const double tokens = plan.tile_tokens;
  const double warp_stage =
      device.has_wgmma() ? std::max(2.4 * tokens, 110 + tokens) : 50 + (7 * tokens);
  const double stages =
      std::max(std::max(blocks * plan.warps, 7) * warp_stage, blocks * plan.stage_bytes / 40.0);
  const double merge = plan.splits > 1 ? 1500 + ((200 + (12 * tokens)) * plan.splits) : 0;
  return (ceil_div(matrix.strip_pairs(), plan.splits) * stages) +
         (ceil_div(blocks, plan.blocks_per_sm) * (2000 + (30 * tokens) + merge));
}

bool can_split(const PackedMatrix& matrix, const GemmPlan& plan) {
  const std::size_t tasks = static_cast<std::size_t>(plan.token_tiles) * matrix.strips();
  return plan.splits <= std::min(kMaxSplits, matrix.strip_pairs()) && tasks <= kGemmMaxSplitTasks &&
         tasks * plan.splits * kStripRows * plan.tile_tokens <= kGemmMaxPartialFloats;
}

/// Drops the stages that a block would never fill.
GemmPlan with_shared_memory(const PackedMatrix& matrix, GemmPlan plan) {
  plan.stages = std::min(plan.stages, std::max(2, ceil_div(matrix.strip_pairs(), plan.splits)));
  plan.shared_bytes = (plan.stages * plan.stage_bytes) + tail_bytes(matrix.layout);
  return plan;
}

}  // namespace

GemmPlan plan_gemm(const PackedMatrix& matrix, int tokens, const DeviceTraits& device) {
  GemmPlan best;
  double least = std::numeric_limits<double>::infinity();
  const int widest = device.has_wgmma() ? kGemmWideTokens : kGemmWideTokens / 2;
  for (int tile_tokens = kGemmNarrowTokens; tile_tokens <= widest; tile_tokens *= 2) {
    GemmPlan plan = fit(matrix, tokens, tile_tokens, device);
    for (plan.splits = 1; plan.splits == 1 || can_split(matrix, plan); ++plan.splits) {
      if (const double cycles = estimate(matrix, plan, device); cycles < least) {
        least = cycles;
        best = plan;
      }
    }
  }
  return with_shared_memory(matrix, best);
}

GemmPlan plan_grouped_gemm(const PackedMatrix& matrix, const ExpertBatch& batch,
                           const DeviceTraits& device) {
  GemmPlan plan = fit(matrix, batch.max_tiles * batch.tile_tokens, batch.tile_tokens, device);
  plan.splits = 1;
  return with_shared_memory(matrix, plan);
}

}  // namespace thinbit::cuda
