#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "base/thread_pool.h"
#include "model/projector.h"
#include "service/encoder_runner.h"

namespace thinbit {

/// From pixels to the rows that a language model takes in place of token embeddings. One thread at
/// a time may encode.
class VisionModel {
 public:
  VisionModel(Projector projector, const BackendOptions& options);

  [[nodiscard]] const Projector& projector() const { return projector_; }
  /// Those of its largest tile.
  [[nodiscard]] EncoderLimits limits() const;

  /// Puts the weights on a device. Without this call, the CPU packs them for the first image.
  void load(const Device& device);
  /// It must be loaded.
  [[nodiscard]] Backend& backend() const { return runner_.value().backend(); }

  /// The rows of all tiles in turn. Gives up, with nothing, if `is_wanted` fails between two tiles.
  std::optional<std::vector<float>> encode(RgbImage image, const std::function<bool()>& is_wanted);

 private:
  void append_tile(const RgbImage& image, std::size_t left, std::size_t top, ImageSize tile,
                   std::vector<float>& rows);
  void write_input(BufferId input, ImageSize tokens, const Projector::PatchInput& fill);
  void read_patch(const RgbImage& image, std::size_t left, std::size_t top,
                  std::span<float> values) const;

  Projector projector_;
  BackendOptions options_;
  std::array<std::array<float, 256>, kColors> levels_{};  // what each byte of a colour becomes
  std::optional<ThreadPool> threads_;
  std::optional<EncoderRunner> runner_;
  std::vector<float> staging_;
};

}  // namespace thinbit
