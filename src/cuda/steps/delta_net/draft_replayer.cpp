#include "cuda/steps/delta_net/draft_replayer.h"

#include <map>
#include <utility>

#include "cuda/workspace.h"

namespace thinbit::cuda {

DraftReplayer::DraftReplayer(const Workspace& workspace) : stream_(workspace.gpu.stream) {
  std::map<std::pair<int, int>, std::vector<DeltaNetStep>> by_shape;
  for (auto [step, head_size] : workspace.delta_nets) {
    step.input = step.draft_log;
    step.input_pitch = step.log_pitch;
    by_shape[{step.value_heads, head_size}].push_back(step);
  }
  for (const auto& [shape, steps] : by_shape) {
    const auto [heads, head_size] = shape;
    shapes_.push_back(
        {workspace.gpu.modules.kernel<DeltaAcceptParams>(fmt::format("delta_accept_{}", head_size)),
         {.label = "delta net (accepted drafts)",
          .blocks = {heads, static_cast<int>(steps.size())},
          .threads = delta_threads(head_size),
          .bytes_read = 2 * sizeof(float) * steps.size() * heads * delta_state_floats(head_size)},
         workspace.gpu.copy_of<DeltaNetStep>(steps, "a delta net's constants")});
  }
}

void DraftReplayer::enqueue(std::size_t sequence, std::size_t count) const {
  for (const Layers& layers : shapes_) {
    stream_.begin_chain();
    stream_.launch(layers.kernel, layers.launch,
                   {layers.steps.get(), static_cast<int>(sequence), static_cast<int>(count)});
  }
}

}  // namespace thinbit::cuda
