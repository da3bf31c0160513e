#include "cuda/steps/projection/matmul.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "cuda/weights/layout_kernels.h"

namespace thinbit::cuda {
namespace {

/// The first `count` of the scratch memory's `counters`, if they have to be cleared.
template <class Counter>
StaleCounters stale_among(const MatmulScratch& scratch, Counter* counters, int count) {
  const int bytes = round_up(count * static_cast<int>(sizeof(Counter)), 16);
  return {reinterpret_cast<std::byte*>(counters), scratch.counters_stale ? bytes : 0};
}

}  // namespace

Gemv::Gemv(Gpu& gpu, const PackedMatrix& shape, bool rotated)
    : tiler_(gpu),
      multiply_(layout_kernel<GemvParams>(gpu.modules, "gemv", shape.layout)),
      rows_(shape.rows) {
  for (int tokens = 1; tokens <= gemv_most_tokens(shape.layout); ++tokens) {
    plans_[tokens - 1] = plan_gemv(shape, tokens, rotated, gpu.context.traits());
  }
}

void Gemv::launch(const Matmul& matmul, MatmulScratch& scratch, const SkinnyGemv& skinny) const {
  const PackedMatrix& matrix = matmul.matrix;
  const GemvPlan plan = matrix.rows == rows_
                            ? plans_[matmul.tokens - 1]
                            : plan_gemv(matrix, matmul.tokens, matmul.input.signs != nullptr,
                                        scratch.stream.device());
  const int fixup_slots =
      plan.schedule.strip_parts > 1 ? plan.blocks * kGemvMaxTokens * kStripRows : 0;
  const StaleCounters stale = stale_among(scratch, scratch.fixup_slots, fixup_slots);
  // Unlike a memset, the tiler overlaps with its neighbours.
  const bool tiled = matrix.layout.is_integer() &&
                     (matmul.input.signs != nullptr || is_q8(matmul.input.type) || stale.bytes > 0);
  if (tiled) {
    tiler_.launch(matmul.input, 1, {.kind = int8_kind(matrix.layout), .tile_tokens = 1}, scratch,
                  stale, skinny);
  } else if (stale.bytes > 0) {
    scratch.stream.zero(stale.memory, stale.bytes);
    scratch.stream.begin_chain();
  }
  scratch.stream.launch(multiply_,
                        {.label = matmul.label,
                         .blocks = {plan.blocks},
                         .threads = (plan.schedule.warps + 1) * kWarpLanes,
                         .shared_bytes = plan.schedule.shared_bytes,
                         .bytes_read = matrix.bytes()},
                        {.tiles = matrix.tiles,
                         .input = matmul.input,
                         .input_tiles = tiled ? scratch.tiles : nullptr,
                         .squares = scratch.norms,
                         .output = matmul.output,
                         .fixup_slots = scratch.fixup_slots,
                         .strips = matrix.strips(),
                         .tokens = matmul.tokens,
                         .schedule = plan.schedule});
}

Gemm::Gemm(Gpu& gpu, const Layout& layout) : tiler_(gpu) {
  const std::size_t sizes = multiply_.size() - (gpu.context.traits().has_wgmma() ? 0 : 1);
  for (std::size_t size = 0; size < sizes; ++size) {
    multiply_[size] = layout_kernel<GemmParams>(
        gpu.modules, fmt::format("gemm_{}", kGemmNarrowTokens << size), layout);
  }
}

void Gemm::launch(const Matmul& matmul, MatmulScratch& scratch, const SkinnyGemv& skinny) const {
  launch(matmul, plan_gemm(matmul.matrix, matmul.tokens, scratch.stream.device()), scratch, skinny);
}

void Gemm::launch(const Matmul& matmul, const GemmPlan& plan, MatmulScratch& scratch,
                  const SkinnyGemv& skinny) const {
  launch(matmul, {}, plan, scratch, matmul.matrix.bytes(), skinny);
}

void Gemm::launch_grouped(const Matmul& matmul, const ExpertBatch& batch, MatmulScratch& scratch,
                          std::size_t bytes_read) const {
  const GemmPlan plan = plan_grouped_gemm(matmul.matrix, batch, scratch.stream.device());
  launch(matmul, batch, plan, scratch, bytes_read, {});
}

void Gemm::launch(const Matmul& matmul, const ExpertBatch& batch, const GemmPlan& plan,
                  MatmulScratch& scratch, std::size_t bytes_read, const SkinnyGemv& skinny) const {
  const PackedMatrix& matrix = matmul.matrix;
  const int arrivals = plan.splits > 1 ? plan.token_tiles * plan.strip_groups : 0;
  const TileTarget input =
      tiler_.launch(matmul.input, matmul.tokens, plan.input_form(matrix.layout), scratch,
                    stale_among(scratch, scratch.arrivals, arrivals), skinny, batch);
  scratch.stream.launch(
      multiply_[std::countr_zero(static_cast<unsigned>(plan.tile_tokens / kGemmNarrowTokens))],
      {.label = matmul.label,
       .blocks = batch.tiles != nullptr ? Grid{plan.strip_groups, plan.token_tiles}
                                        : Grid{plan.token_tiles, plan.strip_groups, plan.splits},
       .threads = gemm_threads(plan.schedule.warps(), plan.tile_tokens,
                               scratch.stream.device().has_bulk_copies()),
       .shared_bytes = plan.shared_bytes,
       .bytes_read = bytes_read},
      {.tiles = matrix.tiles,
       .expert_tiles = batch.tiles,
       .expert_places = batch.places,
       .input = matmul.input,
       .input_tiles = input.tiles,
       .norms = input.squares,
       .output = matmul.output,
       .tiled_output = matmul.tiled_output,
       .partials = scratch.partials,
       .arrivals = scratch.arrivals,
       .strips = matrix.strips(),
       .strip_pairs = matrix.strip_pairs(),
       .tokens = matmul.tokens,
       .fp16_prescale = matrix.fp16_prescale,
       .schedule = plan.schedule});
}

void PreciseMatmul::launch(const Matmul& matmul, Stream& stream) const {
  if (matmul.tokens <= kGemvMaxTokens) {
    return stream.launch(
        gemv_,
        {.label = matmul.label,
         .blocks = {ceil_div(matmul.matrix.rows, kPreciseGemvRows),
                    ceil_div(matmul.tokens, kPreciseGemvTokens)},
         .threads = kPreciseGemvThreads,
         .bytes_read = matmul.matrix.bytes()},
        {matmul.matrix, matmul.input, matmul.output, matmul.tokens, kPreciseGemvTokens});
  }
  // One block fits a multiprocessor, so the tokens are cut to make one wave.
  const int tiles = ceil_div(matmul.matrix.rows, kTileRows);
  const int runs = std::max(1, stream.device().multiprocessors / tiles);
  const int block_tokens =
      std::min(round_up(ceil_div(matmul.tokens, runs), kPreciseRoundTokens), kPreciseBlockTokens);
  stream.launch(gemm_,
                {.label = matmul.label,
                 .blocks = {tiles, ceil_div(matmul.tokens, block_tokens)},
                 .threads = kPreciseWarps * kWarpLanes,
                 .bytes_read = matmul.matrix.bytes()},
                {matmul.matrix, matmul.input, matmul.output, matmul.tokens, block_tokens});
}

}  // namespace thinbit::cuda
