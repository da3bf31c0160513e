#include "cuda/steps/fused_tiling.h"

#include <algorithm>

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
  TileTarget tiles{};  // the last that were made
  const Operation* tiled_for = nullptr;
  std::size_t made = 0;
  for (; !operations.empty(); operations = operations.subspan(1)) {
    const Operation& operation = *operations.front();
    pass.tiled_input = &operation == tiled_for ? tiles : TileTarget{};
    pass.tiled_output = {};
    const auto reader = std::ranges::find_if(operations.subspan(1),
                                             [](const auto& next) { return !next->routes(); });
    const std::optional<TilingRequest> request =
        reader != operations.end() ? (*reader)->tiling_request(pass) : std::nullopt;
    if (request && operation.can_tile(pass, *request)) {
      std::byte* memory = workspace.fused_tiles.get() + (made++ % 2 * workspace.fused_half_bytes);
      tiles = request->target;
      tiles.squares = reinterpret_cast<float*>(memory);
      tiles.tiles = memory + (tiles.column_tiles * kSquareBytes);
      tiled_for = reader->get();
      pass.tiled_output = tiles;
    }
    operation.enqueue(pass);
  }
}

}  // namespace thinbit::cuda
