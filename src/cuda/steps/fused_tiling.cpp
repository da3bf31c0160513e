#include "cuda/steps/fused_tiling.h"

#include <algorithm>
#include <utility>

#include "cuda/workspace.h"

namespace thinbit::cuda {
namespace {

constexpr std::size_t kSquareBytes = sizeof(float) * kTileBlocks * kMostFusedTokens;
constexpr std::size_t kTileBytes =
    std::size_t{kMostFusedTokens} * tile_token_bytes(InputKind::kInt8By16);

}  // namespace

std::size_t fused_tile_bytes(const Model& model) {
  std::size_t columns = 0;
  for (BufferId buffer = 0; buffer < model.buffer_sizes.size(); ++buffer) {
    if (buffer != model.logits) columns = std::max(columns, model.buffer_sizes[buffer]);
  }
  return 2 * ceil_div<std::size_t>(columns, kTileColumns) * (kSquareBytes + kTileBytes);
}

void enqueue_fused(const Workspace& workspace,
                   std::span<const std::unique_ptr<Operation>> operations, Pass pass) {
  for (std::size_t index = 0; index < operations.size(); ++index) {
    pass.tiled_input = std::exchange(pass.tiled_output, {});
    const std::optional<TilingRequest> request =
        index + 1 < operations.size() ? operations[index + 1]->tiling_request(pass) : std::nullopt;
    if (request && operations[index]->can_tile(pass, *request)) {
      std::byte* memory = workspace.fused_tiles.get() + (index % 2 * workspace.fused_half_bytes);
      pass.tiled_output = request->target;
      pass.tiled_output.squares = reinterpret_cast<float*>(memory);
      pass.tiled_output.tiles = memory + (request->target.column_tiles * kSquareBytes);
    }
    operations[index]->enqueue(pass);
  }
}

}  // namespace thinbit::cuda
