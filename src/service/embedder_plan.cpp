#include "service/embedder_plan.h"

#include <algorithm>

namespace thinbit {
namespace {

/// Enough to share the cost of a pass, and few enough for activations to stay in the cache.
constexpr std::size_t kCpuSharedRows = 512;
constexpr std::size_t kCpuInputs = 64;

/// A layer as narrow as MiniLM's needs this many rows to fill a large card several times over.
constexpr std::size_t kGpuEncoderRows = 16'384;
constexpr std::size_t kGpuDecoderRows = 4096;
constexpr std::size_t kLeastGpuRows = 512;
/// Rows for each input that a batch has room for. In a decoder each also takes a page of KV cache.
constexpr std::size_t kEncoderInputRows = 16;
constexpr std::size_t kDecoderInputRows = 32;

EmbedderBatches batches_of(std::size_t rows, std::size_t inputs, std::size_t context) {
  return {rows,
          {.rows = std::max(rows, context),
           .sequences = inputs,
           .context = context,
           .outputs = inputs}};
}

}  // namespace

EmbedderBatches cpu_batches(std::size_t context) {
  return batches_of(kCpuSharedRows, kCpuInputs, context);
}

std::optional<EmbedderBatches> gpu_batches(const Model& model, std::size_t context,
                                           std::size_t budget) {
  if (context > cuda::kMaxRows) return std::nullopt;
  const bool is_decoder = !model.caches.empty();
  for (std::size_t rows = is_decoder ? kGpuDecoderRows : kGpuEncoderRows; rows >= kLeastGpuRows;
       rows /= 2) {
    const EmbedderBatches batches =
        batches_of(rows, rows / (is_decoder ? kDecoderInputRows : kEncoderInputRows), context);
    if (planned_gpu_memory(model, batches.limits).total() <= budget) return batches;
  }
  return std::nullopt;
}

}  // namespace thinbit
