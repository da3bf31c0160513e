#include "cpu/workspace.h"

#include <algorithm>

namespace thinbit::cpu {
namespace {

const Kernels* choose_kernels(const Options& options) {
  const Kernels* fast = options.scalar ? nullptr : avx2_kernels();
  return fast != nullptr ? fast : &scalar_kernels();
}

std::size_t widest_input(const Model& model) {
  std::size_t widest = 0;
  model.for_each_step<Projection>([&](const Projection& projection) {
    widest = std::max(widest, projection.matrices.front().columns);
  });
  return widest;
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
    : kernels_(choose_kernels(options)),
      pool_(options.threads),
      widths_(model.buffer_widths),
      input_blocks_(ceil_div(widest_input(model), kSliceWeights) * kSliceBlocks),
      normed_(allocate_rows(kMaxTokens, input_blocks_ * sizeof(FloatBlock), options)),
      by_halves_(allocate_rows(kMaxTokens, input_blocks_ * sizeof(QuantizedBlock), options)),
      by_blocks_(allocate_rows(kMaxTokens, input_blocks_ * sizeof(QuantizedBlock), options)),
      floats_(allocate_rows(kMaxTokens, input_blocks_ * sizeof(FloatBlock), options)),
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
  std::size_t total = normed_.bytes() + by_halves_.bytes() + by_blocks_.bytes() + floats_.bytes() +
                      turns_.bytes() + spare_states_.bytes();
  for (const LazyMemory& buffer : buffers_) total += buffer.bytes();
  return total;
}

}  // namespace thinbit::cpu
