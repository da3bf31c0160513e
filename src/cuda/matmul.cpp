#include "cuda/matmul.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "cuda/layout_kernels.h"

namespace thinbit::cuda {
namespace {

const char* converter_of(GemmInputKind kind) {
  if (kind == GemmInputKind::kHalf) return "gemm_input_half";
  return kind == GemmInputKind::kInt8By16 ? "gemm_input_int8_by_16" : "gemm_input_int8_by_32";
}

/// Scratch holds the tokens' factors, then the input's tiles, then partial sums.
struct ScratchOffsets {
  ScratchOffsets(const PackedMatrix& matrix, int tokens) {
    const std::size_t padded = round_up(tokens, kGemmWideTokens);
    tiles = padded * sizeof(float);
    partials = tiles + padded * matrix.strip_pairs() * gemm_token_bytes(GemmInputKind::kHalf);
    const std::size_t most_split = padded * matrix.strips() * kStripRows * matrix.strip_pairs();
    end = partials + std::min(most_split, kGemmMaxPartialFloats) * sizeof(float);
  }

  std::size_t tiles;
  std::size_t partials;
  std::size_t end;
};

}  // namespace

Gemv::Gemv(Gpu& gpu, const PackedMatrix& shape)
    : single_token_(layout_kernel<GemvParams>(gpu.modules, "gemv_single", shape.layout)),
      multi_token_(layout_kernel<GemvParams>(gpu.modules, "gemv_multi", shape.layout)) {
  for (int tokens = 1; tokens <= kGemvMaxTokens; ++tokens) {
    plans_[tokens - 1] = plan_gemv(shape, tokens, gpu.context.traits());
  }
}

void Gemv::launch(Stream& stream, Product product) const {
  while (product.tokens > 0) {
    const GemvPlan& plan = plans_[product.tokens - 1];
    stream.launch(plan.tokens == 1 ? single_token_ : multi_token_,
                  {.label = product.label,
                   .blocks = {plan.blocks},
                   .threads = (plan.schedule.warps + 1) * kWarpLanes,
                   .shared_bytes = plan.schedule.shared_bytes,
                   .bytes_read = product.matrix.bytes()},
                  {.tiles = product.matrix.tiles,
                   .input = product.input,
                   .output = product.output,
                   .strips = product.matrix.strips(),
                   .tokens = plan.tokens,
                   .schedule = plan.schedule});
    product.input.values += static_cast<std::ptrdiff_t>(plan.tokens) * product.input.pitch;
    product.output.values += static_cast<std::ptrdiff_t>(plan.tokens) * product.output.pitch;
    product.tokens -= plan.tokens;
  }
}

std::size_t GemmScratch::bytes_for(const PackedMatrix& matrix, int max_tokens) {
  return ScratchOffsets(matrix, max_tokens).end;
}

Gemm::Gemm(Gpu& gpu, const Layout& layout)
    : device_(&gpu.context.traits()),
      input_kind_(gemm_input_kind(layout, device_->has_wgmma())),
      convert_(gpu.modules.kernel<GemmInputParams>(converter_of(input_kind_))) {
  for (std::size_t size = 0; size < multiply_.size() - (device_->has_wgmma() ? 0 : 1); ++size) {
    multiply_[size] = layout_kernel<GemmParams>(
        gpu.modules, fmt::format("gemm_{}", kGemmNarrowTokens << size), layout);
  }
}

void Gemm::launch(Stream& stream, const Product& product, GemmScratch& scratch) const {
  const PackedMatrix& matrix = product.matrix;
  const GemmPlan plan = plan_gemm(matrix, product.tokens, *device_);
  const ScratchOffsets offsets(matrix, product.tokens);
  auto* factors = reinterpret_cast<float*>(scratch.memory);

  if (const std::pair form(input_kind_, plan.tile_tokens); scratch.held != form) {
    scratch.held = form;
    // A thread takes 16 columns, or more where there are tokens enough to fill the card.
    const int most_threads = product.tokens > device_->multiprocessors ? 512 : 1024;
    const int runs = matrix.strip_pairs() * kTileColumns / 16;
    stream.launch(convert_,
                  {.label = "convert",
                   .blocks = {product.tokens},
                   .threads = round_up(ceil_div(runs, ceil_div(runs, most_threads)), kWarpLanes),
                   .bytes_read = sizeof(float) * product.tokens * matrix.columns},
                  {.input = product.input,
                   .tiles = scratch.memory + offsets.tiles,
                   .factors = factors,
                   .tile_tokens = plan.tile_tokens});
  }
  stream.launch(
      multiply_[std::countr_zero(static_cast<unsigned>(plan.tile_tokens / kGemmNarrowTokens))],
      {.label = product.label,
       .blocks = {plan.token_tiles, plan.strip_groups, plan.splits},
       .threads = gemm_threads(plan.warps, plan.tile_tokens),
       .shared_bytes = plan.shared_bytes,
       .bytes_read = matrix.bytes()},
      {.tiles = matrix.tiles,
       .input_tiles = scratch.memory + offsets.tiles,
       .factors = factors,
       .output = product.output,
       .partials = reinterpret_cast<float*>(scratch.memory + offsets.partials),
       .arrivals = scratch.arrivals,
       .strips = matrix.strips(),
       .strip_pairs = matrix.strip_pairs(),
       .tokens = product.tokens,
       .warps = plan.warps,
       .stages = plan.stages,
       .stage_bytes = plan.stage_bytes});
}

}  // namespace thinbit::cuda
