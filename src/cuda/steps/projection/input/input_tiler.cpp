#include "cuda/steps/projection/input/input_tiler.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/steps/projection/gemm/gemm_plan.h"
#include "cuda/steps/projection/gemv/gemv_params.h"
#include "cuda/workspace.h"

namespace thinbit::cuda {
namespace {

constexpr int kFloatBytes = sizeof(float);

std::size_t norm_bytes(int tokens, int columns) {
  return sizeof(float) * round_up(tokens, kGemmWideTokens) * ceil_div(columns, kTileColumns) *
         kTileBlocks;
}

std::size_t tile_bytes(int tokens, int columns) {
  return static_cast<std::size_t>(round_up(tokens, kGemmWideTokens)) *
         ceil_div(columns, kTileColumns) * tile_token_bytes(InputKind::kHalf);
}

}  // namespace

std::size_t MatmulScratch::bytes_for(const PackedMatrix& matrix, int max_tokens) {
  return input_bytes(max_tokens, matrix.columns) +
         (gemm_partial_floats(matrix, round_up(max_tokens, kGemmWideTokens)) * sizeof(float));
}

std::size_t MatmulScratch::input_bytes(int tokens, int columns) {
  return norm_bytes(tokens, columns) + tile_bytes(tokens, columns);
}

std::size_t MatmulScratch::counter_bytes(const DeviceTraits& device) {
  return std::max(sizeof(*arrivals) * kGemmMaxSplitTasks,
                  sizeof(*fixup_slots) * kGemvMaxTokens * kStripRows * device.multiprocessors);
}

MatmulScratch::MatmulScratch(const Workspace& workspace, int tokens, int columns)
    : stream(workspace.gpu.stream),
      norms(reinterpret_cast<float*>(workspace.scratch.get())),
      tiles(workspace.scratch.get() + norm_bytes(tokens, columns)),
      partials(reinterpret_cast<float*>(tiles + tile_bytes(tokens, columns))),
      arrivals(workspace.arrivals.get()),
      fixup_slots(workspace.fixup_slots.get()) {}

MatmulScratch::MatmulScratch(Stream& user, std::byte* memory, int tokens, int columns)
    : stream(user),
      norms(reinterpret_cast<float*>(memory + counter_bytes(user.device()))),
      tiles(reinterpret_cast<std::byte*>(norms) + norm_bytes(tokens, columns)),
      partials(reinterpret_cast<float*>(tiles + tile_bytes(tokens, columns))),
      arrivals(reinterpret_cast<unsigned*>(memory)),
      fixup_slots(reinterpret_cast<unsigned long long*>(memory)),
      counters_stale(true) {}

MatmulScratch::MatmulScratch(Stream& user, std::byte* memory, const ExpertBatch& batch, int columns)
    : stream(user),
      norms(reinterpret_cast<float*>(memory)),
      tiles(memory + norm_bytes(batch.max_tiles * batch.tile_tokens, columns)) {}

InputTiler::InputTiler(Gpu& gpu) {
  const auto two = [&](const char* first, const char* second) {
    return std::array{gpu.modules.kernel<TiledInputParams>(first),
                      gpu.modules.kernel<TiledInputParams>(second)};
  };
  int8_ = two("tile_int8_by_16", "tile_int8_by_32");
  halves_ = two("tile_halves", "tile_rotated_halves");
}

TileTarget InputTiler::launch(const ProjectionInput& input, int tokens, InputForm form,
                              MatmulScratch& scratch, StaleCounters stale, const SkinnyGemv& skinny,
                              const ExpertBatch& experts) const {
  if (scratch.fused.tiles != nullptr && scratch.fused.form == form && input.signs == nullptr)
    return scratch.fused;
  const TileTarget target{scratch.tiles, scratch.norms, input.norm_weight,
                          ceil_div(input.columns, kTileColumns), form};
  if (scratch.held == std::pair(form, input.signs)) return target;
  scratch.held = {form, input.signs};

  const DeviceTraits& device = scratch.stream.device();
  const bool rotated = input.signs != nullptr;
  Launch launch{.label = rotated ? "rotate" : "convert",
                .blocks = {tokens},
                .bytes_read = sizeof(float) * tokens * input.columns};
  TilingKernel kernel;
  if (form.kind != InputKind::kHalf) {
    kernel = int8_[form.kind == InputKind::kInt8By16 ? 0 : 1];
    // Small slabs spread a few tokens over the card.
    const int slab = skinny.matrix.rows > 0 || tokens > device.multiprocessors ? 2048 : 1024;
    launch.threads = slab_threads(input.rotation_block, slab);
    if (rotated) launch.shared_bytes = 8 * launch.threads * kFloatBytes;
    launch.blocks.y = ceil_div(input.columns, 8 * launch.threads) + skinny.matrix.rows;
  } else if (rotated) {
    kernel = halves_[1];
    launch.threads =
        slab_threads(input.rotation_block, tokens > device.multiprocessors ? 4096 : 8192);
    launch.shared_bytes = round_up(input.columns, 4) * kFloatBytes;
    if (launch.shared_bytes + 1024 > device.shared_bytes_per_block) {
      fail("a rotation of {} columns is too wide for the {} KB of shared memory of {}",
           input.columns, device.shared_bytes_per_block / 1024, device.name);
    }
  } else {
    kernel = halves_[0];
    // A thread takes 16 columns, or more where there are tokens enough to fill the card.
    const int most_threads = tokens > device.multiprocessors ? 512 : 1024;
    const int runs = round_up(input.columns, kTileColumns) / 16;
    launch.threads = round_up(ceil_div(runs, ceil_div(runs, most_threads)), kWarpLanes);
  }
  scratch.stream.launch(
      kernel, launch,
      {.input = input, .target = target, .skinny = skinny, .stale = stale, .experts = experts});
  return target;
}

}  // namespace thinbit::cuda
