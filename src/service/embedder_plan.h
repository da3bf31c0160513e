#pragma once

#include <cstddef>
#include <optional>

#include "service/encoder_runner.h"

namespace thinbit {

/// The batches in which an embedding model runs. One holds up to `shared_rows` of several inputs,
/// or a longer input alone.
struct EmbedderBatches {
  std::size_t shared_rows = 0;
  EncoderLimits limits;
};

/// For inputs of up to `context` tokens.
[[nodiscard]] EmbedderBatches cpu_batches(std::size_t context);

/// The largest batches that are of use within `budget` bytes of a card; nothing if none fit.
[[nodiscard]] std::optional<EmbedderBatches> gpu_batches(const Model& model, std::size_t context,
                                                         std::size_t budget);

}  // namespace thinbit
