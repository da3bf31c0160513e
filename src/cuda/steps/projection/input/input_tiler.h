#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <utility>

#include "cuda/runtime/gpu.h"
#include "cuda/steps/projection/input/tiled_input_params.h"

namespace thinbit::cuda {

struct Workspace;

/// The scratch memory of one projection's matmuls: the tokens' norms, the input's tiles, and a
/// GEMM's partial sums. It remembers what it holds, so matmuls that agree on a form share it.
struct MatmulScratch {
  /// Enough for `matrix` and any number of tokens up to `max_tokens`, on any card.
  static std::size_t bytes_for(const PackedMatrix& matrix, int max_tokens);

  /// bytes_for() without the partial sums, which a GEMV does not use.
  static std::size_t input_bytes(int tokens, int columns);
  static std::size_t counter_bytes(const DeviceTraits& device);

  MatmulScratch(const Workspace& workspace, int tokens, int columns);
  /// For one matmul, in `memory` that may hold anything, and begins with counter_bytes() more.
  MatmulScratch(Stream& user, std::byte* memory, int tokens, int columns);

  /// For one grouped GEMM, in input_bytes() of `memory`. It has no split-K.
  MatmulScratch(Stream& user, std::byte* memory, const ExpertBatch& batch, int columns);

  Stream& stream;  ///< orders the matmuls, which makes sharing safe
  float* norms;
  std::byte* tiles;
  float* partials = nullptr;
  unsigned* arrivals = nullptr;               ///< kGemmMaxSplitTasks zeros
  unsigned long long* fixup_slots = nullptr;  ///< see GemvParams
  bool counters_stale = false;                ///< whether those two have yet to be cleared
  std::optional<std::pair<InputForm, const float*>> held;  ///< with the signs of its rotation
  TileTarget fused{};  ///< any tiles of the unrotated input that its writer has made
};

/// Launches the kernels that norm, rotate and tile the input of a matmul.
class InputTiler {
 public:
  explicit InputTiler(Gpu& gpu);

  /// Returns where the tiles are, and launches nothing if `scratch` has them already. Only int8
  /// takes a `skinny` part.
  TileTarget launch(const ProjectionInput& input, int tokens, InputForm form,
                    MatmulScratch& scratch, StaleCounters stale, const SkinnyGemv& skinny = {},
                    const ExpertBatch& experts = {}) const;

 private:
  using TilingKernel = Kernel<TiledInputParams>;

  std::array<TilingKernel, 2> int8_;    // by 16, and by 32
  std::array<TilingKernel, 2> halves_;  // plain, and rotated
};

/// Threads of a block whose slab holds whole runs of a rotation, and has at least `columns`.
constexpr int slab_threads(int rotation_block, int columns) {
  return std::max(rotation_block, columns) / kChunkColumns * kWarpLanes;
}

}  // namespace thinbit::cuda
