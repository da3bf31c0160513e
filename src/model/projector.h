#pragma once

#include <array>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "image/image.h"
#include "model/model.h"

namespace thinbit {

inline constexpr std::size_t kMaxImageTokens = 16'384;

/// Bounds on the tokens of one image, for the families that scale images to a budget.
struct ImageTokens {
  std::optional<std::size_t> least;
  std::optional<std::size_t> most;
};

/// What becomes of an image of some size.
struct ImageLayout {
  std::vector<ImageSize> sizes;  ///< it is resized to each in turn
  /// The last size, or else it is cut into tiles of this size, row by row, and then shrunk to one.
  ImageSize tile;
  std::string text;  ///< stands for it in a prompt, with a filler for each token of each tile

  [[nodiscard]] std::size_t tiles() const {
    return tile == sizes.back() ? 1 : (sizes.back().pixels() / tile.pixels()) + 1;
  }
};

/// Where a patch is among those of its tile.
struct PatchPlace {
  std::size_t x = 0;
  std::size_t y = 0;
  ImageSize grid;
};

/// A vision encoder with its projector, and what the model's processor does around them. The rows
/// of a batch are the patches of one tile, with those that make one token next to each other.
struct Projector {
  using PatchInput = std::function<void(const PatchPlace&, std::span<float>)>;

  std::string_view name;
  Model model;  ///< its first input is the pixels of a patch
  /// Each writes one of the other inputs, such as the angles of RoPE. Threads call it at once.
  std::vector<PatchInput> patch_inputs;
  std::size_t patch = 0;              ///< pixels on the side of a patch
  std::size_t merge = 1;              ///< patches on the side of a token
  bool colors_last = false;           ///< whether a patch is [y][x][colour], and not [colour][y][x]
  std::array<float, kColors> mean{};  ///< a pixel becomes (value / 255 - mean) / deviation
  std::array<float, kColors> deviation{};
  Resampling filter = Resampling::kBicubic;
  std::size_t most_tokens = 0;  ///< of one tile

  std::string_view placeholder;  ///< what a chat template writes for an image
  std::string_view filler;       ///< a control token
  /// Fails if the model takes no image of this shape.
  std::function<ImageLayout(ImageSize)> layout;

  [[nodiscard]] std::size_t output_size() const { return model.buffer_sizes[model.logits]; }
  [[nodiscard]] ImageSize token_grid(ImageSize tile) const {
    return {tile.width / (patch * merge), tile.height / (patch * merge)};
  }
};

/// Whether a Hugging Face folder has a vision encoder of a supported family.
[[nodiscard]] bool has_projector(const std::filesystem::path& folder);

/// From an mmproj file, or from a model's folder.
[[nodiscard]] Projector read_projector(const std::filesystem::path& path,
                                       const ImageTokens& tokens);

}  // namespace thinbit
