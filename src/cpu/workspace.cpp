#include "cpu/workspace.h"

#include <algorithm>

namespace thinbit::cpu {
namespace {

std::size_t widest_input(const Model& model) {
  std::size_t widest = 0;
  model.for_each_step<Projection>([&](const Projection& projection) {
    widest = std::max(widest, projection.matrices.front().columns);
  });
  return widest;
}

/// Each layout among a projection's matrices takes its input in a form of its own.
std::size_t most_layouts(const Model& model) {
  std::size_t most = 0;
  model.for_each_step<Projection>(
      [&](const Projection& projection) { most = std::max(most, projection.matrices.size()); });
  return most;
}

std::size_t largest_state(const Model& model) {
  std::size_t largest = 0;
  model.for_each_step<GatedDeltaNet>(
      [&](const GatedDeltaNet& net) { largest = std::max(largest, net.state_floats()); });
  return largest;
}

LazyMemory allocate_rows(std::size_t rows, std::size_t row_bytes, const Options& options) {
  LazyMemory memory(rows, row_bytes);
  if (options.poison) std::fill_n(memory.as<std::byte>(), memory.bytes(), kPoison);
  return memory;
}

}  // namespace

Workspace::Workspace(const Model& model, const Capacity& capacity, const Options& options)
    : kernels_(&choose_kernels(options.instructions)),
      pool_(options.threads),
      widths_(model.buffer_widths),
      input_bytes_(kMaxTokens * ceil_div(widest_input(model), kSliceWeights) * kInputSliceBytes),
      normed_(allocate_rows(kMaxTokens, widest_input(model) * sizeof(float), options)),
      inputs_(allocate_rows(most_layouts(model), input_bytes_, options)),
      turns_(allocate_rows(capacity.rows, kMaxHeadSize * sizeof(float), options)),
      state_floats_(capacity.drafts > 0 ? largest_state(model) : 0),
      spare_states_(allocate_rows(static_cast<std::size_t>(pool_.size()),
                                  state_floats_ * sizeof(float), options)) {
  for (const std::size_t width : widths_) {
    const std::size_t rows = buffers_.size() == model.logits ? capacity.outputs : capacity.rows;
    buffers_.push_back(allocate_rows(rows, width * sizeof(float), options));
  }
}

std::size_t Workspace::bytes() const {
  std::size_t total = normed_.bytes() + inputs_.bytes() + turns_.bytes() + spare_states_.bytes();
  for (const LazyMemory& buffer : buffers_) total += buffer.bytes();
  return total;
}

}  // namespace thinbit::cpu
