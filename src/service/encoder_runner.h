#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "service/device.h"

namespace thinbit {

/// The most that one batch of an encoder holds.
struct EncoderLimits {
  std::size_t rows = 0;
  std::size_t sequences = 1;
  std::size_t context = 0;  ///< rows of one sequence
  std::size_t outputs = 0;
};

/// No less than an EncoderRunner takes from a card. It needs none.
[[nodiscard]] MemoryUse planned_gpu_memory(const Model& model, const EncoderLimits& limits);

/// Runs an encoder over batches of whole sequences. On a GPU it has a stream of its own, so other
/// models go on meanwhile. One thread at a time.
class EncoderRunner {
 public:
  /// The CPU takes memory only as batches need it.
  EncoderRunner(const Model& model, const EncoderLimits& limits, const Device& device,
                BackendOptions options);

  /// For the tokens and inputs of the next batch.
  [[nodiscard]] Backend& backend() const { return *backend_; }

  /// Computes sequences of these lengths, and appends their `outputs` vectors to `vectors`.
  void run(std::span<const std::size_t> lengths, std::size_t outputs, std::vector<float>& vectors);

 private:
  void map_pages(std::span<const std::size_t> lengths);

  std::unique_ptr<Backend> backend_;
  BufferId output_;
  std::size_t output_size_;
  bool has_caches_;
  std::vector<Row> rows_;
};

}  // namespace thinbit
