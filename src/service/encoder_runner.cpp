#include "service/encoder_runner.h"

#include <numeric>

#include "base/portable.h"

namespace thinbit {
namespace {

Capacity capacity_of(const EncoderLimits& limits) {
  const auto [rows, sequences, context, outputs] = limits;
  return {.sequences = sequences,
          .context = context,
          .pages = (rows / kPageTokens) + sequences,
          .rows = rows,
          .outputs = outputs};
}

}  // namespace

MemoryUse planned_gpu_memory(const Model& model, const EncoderLimits& limits) {
  return cuda::planned_memory(model, capacity_of(limits));
}

EncoderRunner::EncoderRunner(const Model& model, const EncoderLimits& limits, const Device& device,
                             BackendOptions options)
    : output_(model.logits),
      output_size_(model.buffer_sizes[model.logits]),
      has_caches_(!model.caches.empty()) {
  options.resident = false;  // it decodes nothing
  backend_ = make_backend(device, model, capacity_of(limits), options);
  if (has_caches_) return;
  // Every position needs a page, though no step reads it.
  const std::vector<std::int32_t> any(ceil_div(limits.context, kPageTokens));
  for (std::size_t sequence = 0; sequence < limits.sequences; ++sequence)
    backend_->set_pages(sequence, 0, any);
}

void EncoderRunner::map_pages(std::span<const std::size_t> lengths) {
  std::int32_t next_page = 0;
  for (std::size_t sequence = 0; sequence < lengths.size(); ++sequence) {
    std::vector<std::int32_t> pages(ceil_div(lengths[sequence], kPageTokens));
    std::iota(pages.begin(), pages.end(), next_page);
    next_page = pages.back() + 1;
    backend_->set_pages(sequence, 0, pages);
  }
}

void EncoderRunner::run(std::span<const std::size_t> lengths, std::size_t outputs,
                        std::vector<float>& vectors) {
  if (has_caches_) map_pages(lengths);
  rows_.clear();
  for (std::size_t sequence = 0; sequence < lengths.size(); ++sequence) {
    for (std::size_t position = 0; position < lengths[sequence]; ++position) {
      rows_.push_back({static_cast<std::int32_t>(sequence), static_cast<std::int32_t>(position)});
    }
  }
  backend_->submit({.rows = rows_, .outputs = outputs});
  // New memory takes milliseconds to fault in, which a GPU spends on the batch.
  vectors.resize(vectors.size() + (outputs * output_size_));
  backend_->collect();
  backend_->read_rows(output_, output_size_, std::span(vectors).last(outputs * output_size_));
}

}  // namespace thinbit
