// The encoder of Qwen3.5 and Bonsai 27B: a transformer with 2D RoPE over an image of any shape, and
// an MLP over each square of patches.

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "model/projectors/family.h"

namespace thinbit::projectors {
namespace {

constexpr std::string_view kImagePad = "<|image_pad|>";
constexpr std::size_t kFrames = 2;
constexpr std::size_t kMaxAspectRatio = 200;
constexpr std::size_t kLeastTokens = 64;
/// The processor allows four times as many, whose attention takes sixteen times as long.
constexpr std::size_t kMostTokens = 4096;

/// Keeps an image's own size, in whole tokens of `side` pixels, if that is within the bounds.
ImageLayout smart_resize(ImageSize size, std::size_t side, std::size_t least, std::size_t most) {
  if (std::max(size.width, size.height) > kMaxAspectRatio * std::min(size.width, size.height)) {
    fail("the image has {} x {} pixels, but no side may be over {} times the other", size.width,
         size.height, kMaxAspectRatio);
  }
  const auto unit = static_cast<double>(side);
  const auto pixels = static_cast<double>(size.pixels());
  const auto each_side = [&](const auto& tokens_of) {
    return ImageSize{static_cast<std::size_t>(tokens_of(static_cast<double>(size.width))),
                     static_cast<std::size_t>(tokens_of(static_cast<double>(size.height)))};
  };
  ImageSize grid = each_side([&](double length) { return std::nearbyint(length / unit); });
  if (grid.pixels() > most) {
    const double shrink = std::sqrt(pixels / static_cast<double>(most * side * side));
    grid = each_side([&](double length) { return std::max(length / shrink / unit, 1.0); });
  } else if (grid.pixels() < least) {
    const double grow = std::sqrt(static_cast<double>(least * side * side) / pixels);
    grid = each_side([&](double length) { return std::ceil(length * grow / unit); });
  }
  const ImageSize resized{grid.width * side, grid.height * side};
  return {{resized},
          resized,
          fmt::format("<|vision_start|>{}<|vision_end|>", repeated(kImagePad, grid.pixels()))};
}

/// A still image is both frames of the convolution, so their kernels add up.
Matrix still_kernel(ModelBuilder& b, std::size_t patch) {
  const std::size_t size = b.hyperparameters.hidden_size;
  const std::size_t plane = patch * patch;
  std::vector<float> sums(size * kColors * plane);
  if (b.checkpoint.is_folder()) {
    const std::vector<float> both =
        b.floats("v.patch_embd.weight", {size, kColors, kFrames, patch, patch});
    for (std::size_t i = 0; i < both.size(); ++i)
      sums[(i / (kFrames * plane) * plane) + (i % plane)] += both[i];
  } else {
    std::ranges::transform(b.floats("v.patch_embd.weight", {size, kColors, patch, patch}),
                           b.floats("v.patch_embd.weight.1", {size, kColors, patch, patch}),
                           sums.begin(), std::plus());
  }
  return b.own(std::move(sums), kColors * plane);
}

/// Stretches the square table of positions over the grid, bilinearly and with aligned corners.
Value learned_positions(ModelBuilder& b, Projector& projector) {
  const std::size_t size = b.hyperparameters.hidden_size;
  const auto side =
      static_cast<std::size_t>(std::sqrt(b.checkpoint.tensor("v.position_embd.weight").rows()));
  const Matrix table = b.matrix("v.position_embd.weight", {side * side, size});
  // Along one axis, the table's entry before a patch or the one after it.
  const auto neighbour = [side](std::size_t index, std::size_t count, bool is_after) {
    const std::size_t steps = std::max<std::size_t>(count - 1, 1);
    const std::size_t before = index * (side - 1) / steps;
    const float past = static_cast<float>(index * (side - 1) % steps) / static_cast<float>(steps);
    return is_after ? WeightedRow{std::min(before + 1, side - 1), past}
                    : WeightedRow{before, 1 - past};
  };
  return embed_positions(b, projector, table, 4, [=](const PatchPlace& place, std::size_t corner) {
    const WeightedRow x = neighbour(place.x, place.grid.width, corner % 2 == 1);
    const WeightedRow y = neighbour(place.y, place.grid.height, corner / 2 == 1);
    return WeightedRow{(y.row * side) + x.row, y.weight * x.weight};
  });
}

void build_qwen3vl(ModelBuilder& b, const ImageTokens& tokens, Projector& projector) {
  const std::size_t size = b.hyperparameters.hidden_size;
  const std::size_t patch = projector.patch = b.keys.count("patch_size", kMaxPatch);
  const std::size_t merge = projector.merge = b.keys.count("spatial_merge_size", kMaxMerge, 2);
  Value x = b.append(Projection{.label = "patch",
                                .input = b.new_input(kColors * patch * patch).id,
                                .matrices = {still_kernel(b, patch)},
                                .bias = b.floats("v.patch_embd.bias", {size})},
                     size);
  x = b.add(x, learned_positions(b, projector));
  x = vision_transformer(
      b, x, axial_rope(b, projector, head_size_of(b, size), kDefaultRopeBase, /*rows_first=*/true));
  x = pool(b, x, Pool::Kind::kConcatenate, merge * merge);
  b.output_vectors(linear(b, apply(b, linear(b, x, "mm.0"), Elementwise::Function::kGelu), "mm.2"));

  const std::size_t side = patch * merge;
  const auto stated = [&](std::string_view key, std::size_t fallback) {
    return std::clamp<std::size_t>(
        b.keys.count(key, SIZE_MAX, fallback * side * side) / (side * side), 1, kMostTokens);
  };
  const std::size_t most = tokens.most.value_or(
      std::max(stated("image_max_pixels", kMostTokens), tokens.least.value_or(0)));
  const std::size_t least =
      std::min(tokens.least.value_or(stated("image_min_pixels", kLeastTokens)), most);
  // Rounding up a narrow image's sides can pass the bounds.
  const double shortest = std::sqrt(static_cast<double>(least) / kMaxAspectRatio);
  const auto grown = static_cast<std::size_t>((shortest + 1) * ((shortest * kMaxAspectRatio) + 1));
  projector.most_tokens = std::max({most, kMaxAspectRatio, grown + 1});
  projector.placeholder = "<|vision_start|><|image_pad|><|vision_end|>";
  projector.filler = kImagePad;
  projector.layout = [=](ImageSize image) { return smart_resize(image, side, least, most); };
}

void import_qwen3vl(VisionImporter& importer) {
  const HfConfig& config = importer.config;
  const KeyWriter& keys = importer.keys;
  importer.require_gelu_tanh("hidden_act");
  keys.count("embedding_length", config.count("hidden_size", kMaxVectorSize));
  keys.count("attention.head_count", config.count("num_heads", kMaxHeads));
  keys.number("attention.layer_norm_epsilon", 1e-6);
  keys.count("patch_size", config.count("patch_size", kMaxPatch, 16));
  keys.count("spatial_merge_size", config.count("spatial_merge_size", kMaxMerge, 2));
  const auto import_bound = [&](const char* key, const char* name, const char* older_name) {
    const HfConfig& processor = importer.processor;
    keys.count(key, processor.has(older_name) ? processor.count(older_name, UINT32_MAX)
                                              : processor.object("size").count(name, UINT32_MAX));
  };
  import_bound("image_min_pixels", "shortest_edge", "min_pixels");
  import_bound("image_max_pixels", "longest_edge", "max_pixels");

  const std::string root = importer.module_of("patch_embed.proj.weight");
  importer.renamer.apply_all({{"patch_embed.proj", "v.patch_embd"},
                              {"pos_embed", "v.position_embd"},
                              {"merger.norm", "v.post_ln"},
                              {"merger.linear_fc1", "mm.0"},
                              {"merger.linear_fc2", "mm.2"}},
                             {root, ""});
  importer.import_layers(root + "blocks.", config.count("depth", kMaxLayers),
                         {{"norm1", "ln1"},
                          {"attn.qkv", "attn_qkv"},
                          {"attn.proj", "attn_out"},
                          {"norm2", "ln2"},
                          {"mlp.linear_fc1", "ffn_up"},
                          {"mlp.linear_fc2", "ffn_down"}});
}

}  // namespace

Family qwen3vl_merger() {
  return {"qwen3vl_merger", {"qwen3_5", "qwen3_5_moe"}, build_qwen3vl, import_qwen3vl};
}

}  // namespace thinbit::projectors
