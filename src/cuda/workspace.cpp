#include "cuda/workspace.h"

namespace thinbit::cuda {

Workspace::Workspace(Gpu& card, const Model& model, const Capacity& limits, std::size_t batch_rows)
    : gpu(card),
      capacity(limits),
      max_rows(batch_rows),
      rows(gpu.device.take<Row>(max_rows, "the batch")),
      tokens(gpu.zeros<TokenId>(capacity.sequences * (capacity.context + 1), "the tokens")),
      pages(gpu.zeros<std::int32_t>(capacity.sequences * ceil_div(capacity.context, kPageTokens),
                                    "the page tables")),
      sampling(gpu.copy_of<Sampling>(std::vector<Sampling>(capacity.sequences), "the samplers")),
      fault(gpu.pinned.take<std::int32_t>(1, "the fault flag")),
      sequences{.rows = rows.get(),
                .tokens = tokens.get(),
                .pages = pages.get(),
                .sampling = sampling.get(),
                .fault = fault.get(),
                .sequences = static_cast<int>(capacity.sequences),
                .context = static_cast<int>(capacity.context),
                .page_count = static_cast<int>(capacity.pages)} {
  fault[0] = 0;
  for (const std::size_t width : model.buffer_widths) {
    const auto pitch = round_up<std::size_t>(width, 32);  // whole cache lines
    buffers.push_back({gpu.device.take<float>(max_rows * pitch, "activations"), static_cast<int>(pitch)});
  }
}

}  // namespace thinbit::cuda
