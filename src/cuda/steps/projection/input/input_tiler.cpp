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
  const int floats = std::max(tokens, kGemvMaxTokens * ceil_div(columns, kChunkColumns));
  return sizeof(float) * round_up(floats, kGemmWideTokens);
}

std::size_t tile_bytes(int tokens, int columns) {
  return static_cast<std::size_t>(round_up(tokens, kGemmWideTokens)) *
         ceil_div(columns, kTileColumns) * tile_token_bytes(InputKind::kHalf);
}

}  // namespace

std::size_t MatmulScratch::bytes_for(const PackedMatrix& matrix, int max_tokens) {
  const std::size_t most_split = static_cast<std::size_t>(round_up(max_tokens, kGemmWideTokens)) *
                                 matrix.strips() * kStripRows * matrix.strip_pairs();
  return input_bytes(max_tokens, matrix.columns) +
         (std::min(most_split, kGemmMaxPartialFloats) * sizeof(float));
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

MatmulScratch::MatmulScratch(Stream& user, std::byte* memory, int tokens)
    : stream(user),
      norms(reinterpret_cast<float*>(memory)),
      tiles(memory + norm_bytes(tokens, 0)) {}

InputTiler::InputTiler(Gpu& gpu) {
  const auto two = [&](const char* first, const char* second) {
    return std::array{gpu.modules.kernel<TiledInputParams>(first),
                      gpu.modules.kernel<TiledInputParams>(second)};
  };
  for_gemv_ = two("gemv_input_by_16", "gemv_input_by_32");
  for_gemm_ = two("gemm_input_by_16", "gemm_input_by_32");
  halves_ = two("gemm_input_half", "gemm_input_rotated_half");
}

void InputTiler::launch(const ProjectionInput& input, int tokens, InputForm form,
                        MatmulScratch& scratch, StaleCounters stale, const SkinnyGemv& skinny,
                        const ExpertBatch& experts) const {
  if (scratch.held == std::pair(form, input.signs)) return;
  scratch.held = {form, input.signs};

  const DeviceTraits& device = scratch.stream.device();
  const bool rotated = input.signs != nullptr;
  Launch launch{.label = rotated ? "rotate" : "convert",
                .blocks = {tokens},
                .bytes_read = sizeof(float) * tokens * input.columns};
  TilingKernel kernel;
  if (form.kind != InputKind::kHalf) {
    kernel = (form.for_gemv ? for_gemv_ : for_gemm_)[form.kind == InputKind::kInt8By16 ? 0 : 1];
    const int gemv_slab = skinny.matrix.rows > 0 ? 2048 : 1024;
    const int gemm_slab = std::min(round_up(input.columns, kChunkColumns), 4096);
    launch.threads = slab_threads(input.rotation_block, form.for_gemv ? gemv_slab : gemm_slab);
    if (rotated) launch.shared_bytes = 8 * launch.threads * kFloatBytes;
    if (form.for_gemv) {
      launch.blocks.y = ceil_div(input.columns, 8 * launch.threads) + skinny.matrix.rows;
    }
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
  scratch.stream.launch(kernel, launch,
                        {.input = input,
                         .tiles = scratch.tiles,
                         .norms = scratch.norms,
                         .tile_tokens = form.tile_tokens,
                         .biases = form.biases,
                         .skinny = skinny,
                         .stale = stale,
                         .experts = experts});
}

}  // namespace thinbit::cuda
