#include "service/vision_model.h"

#include <algorithm>
#include <utility>

#include "base/portable.h"
#include "image/resize.h"

namespace thinbit {
namespace {

/// An input is computed and written in parts of about this size, and each task takes a few patches.
constexpr std::size_t kStagedFloats = std::size_t{1} << 20;
constexpr std::size_t kTaskPatches = 16;

}  // namespace

VisionModel::VisionModel(Projector projector, const BackendOptions& options)
    : projector_(std::move(projector)), options_(options) {
  for (std::size_t c = 0; c < kColors; ++c) {
    for (std::size_t byte = 0; byte < levels_[c].size(); ++byte) {
      levels_[c][byte] =
          ((static_cast<float>(byte) / 255) - projector_.mean[c]) / projector_.deviation[c];
    }
  }
}

EncoderLimits VisionModel::limits() const {
  const std::size_t patches = projector_.most_tokens * projector_.merge * projector_.merge;
  return {.rows = patches, .context = patches, .outputs = projector_.most_tokens};
}

void VisionModel::load(const Device& device) {
  threads_.emplace(options_.threads);
  runner_.emplace(projector_.model, limits(), device, options_);
}

std::optional<std::vector<float>> VisionModel::encode(RgbImage image,
                                                      const std::function<bool()>& is_wanted) {
  const ImageLayout layout = projector_.layout(image.size);
  for (const ImageSize size : layout.sizes)
    image = resize(std::move(image), size, projector_.filter);
  if (!runner_) load({});
  std::vector<float> rows;
  const ImageSize tile = layout.tile;
  for (std::size_t top = 0; top < image.size.height && layout.tiles() > 1; top += tile.height) {
    for (std::size_t left = 0; left < image.size.width; left += tile.width) {
      append_tile(image, left, top, tile, rows);
      if (!is_wanted()) return std::nullopt;
    }
  }
  append_tile(resize(std::move(image), tile, projector_.filter), 0, 0, tile, rows);
  return rows;
}

void VisionModel::append_tile(const RgbImage& image, std::size_t left, std::size_t top,
                              ImageSize tile, std::vector<float>& rows) {
  const std::vector<BufferId>& inputs = projector_.model.inputs;
  const ImageSize tokens = projector_.token_grid(tile);
  const std::size_t side = projector_.patch;
  write_input(inputs.front(), tokens, [&](const PatchPlace& place, std::span<float> values) {
    read_patch(image, left + (place.x * side), top + (place.y * side), values);
  });
  for (std::size_t input = 1; input < inputs.size(); ++input)
    write_input(inputs[input], tokens, projector_.patch_inputs[input - 1]);
  const std::size_t patches = tokens.pixels() * projector_.merge * projector_.merge;
  runner_->run({&patches, 1}, tokens.pixels(), rows);
}

void VisionModel::write_input(BufferId input, ImageSize tokens, const Projector::PatchInput& fill) {
  const std::size_t merge = projector_.merge;
  const std::size_t width = projector_.model.buffer_sizes[input];
  const ImageSize grid{tokens.width * merge, tokens.height * merge};
  const auto place_of = [&](std::size_t row) {
    const std::size_t token = row / (merge * merge);
    return PatchPlace{.x = (token % tokens.width * merge) + (row % merge),
                      .y = (token / tokens.width * merge) + (row / merge % merge),
                      .grid = grid};
  };
  const std::size_t patches = std::min(grid.pixels(), ceil_div(kStagedFloats, width));
  staging_.resize(std::max(staging_.size(), patches * width));
  for (std::size_t first = 0; first < grid.pixels(); first += patches) {
    const std::size_t count = std::min(patches, grid.pixels() - first);
    const std::span values = std::span(staging_).first(count * width);
    threads_->for_each_range(count, kTaskPatches, [&](std::size_t begin, std::size_t end) {
      for (std::size_t i = begin; i < end; ++i)
        fill(place_of(first + i), values.subspan(i * width, width));
    });
    backend().write_rows(input, first, width, values);
  }
}

void VisionModel::read_patch(const RgbImage& image, std::size_t left, std::size_t top,
                             std::span<float> values) const {
  const std::size_t side = projector_.patch;
  const std::size_t pixel_stride = projector_.colors_last ? kColors : 1;
  const std::size_t color_stride = projector_.colors_last ? 1 : side * side;
  for (std::size_t y = 0; y < side; ++y) {
    const std::uint8_t* bytes = image.at(left, top + y);
    for (std::size_t x = 0; x < side; ++x) {
      for (std::size_t c = 0; c < kColors; ++c)
        values[(((y * side) + x) * pixel_stride) + (c * color_stride)] = levels_[c][*bytes++];
    }
  }
}

}  // namespace thinbit
