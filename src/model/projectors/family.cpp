#include "model/projectors/family.h"

#include <cmath>

#include "base/error.h"

namespace thinbit::projectors {
namespace {

/// Early converters gave the MLP's two matrices each other's names.
Value mlp(ModelBuilder& b, Value x, const std::string& prefix) {
  std::string up = prefix + "ffn_up";
  std::string down = prefix + "ffn_down";
  if (b.checkpoint.tensor(up + ".weight").columns() != x.size) std::swap(up, down);
  const Value hidden = apply(b, linear(b, x, up), Elementwise::Function::kGeluTanh);
  return b.project({.label = "down"}, hidden, {{down, x.size}});
}

}  // namespace

std::string VisionImporter::module_of(std::string_view ending) {
  for (const TensorInfo& tensor : tensors) {
    if (!tensor.name.ends_with(ending)) continue;
    return modules.emplace_back(tensor.name.substr(0, tensor.name.size() - ending.size()));
  }
  fail("the vision encoder has no tensor '{}'", ending);
}

std::vector<LayerPrefixes> VisionImporter::import_layers(const std::string& stack,
                                                         std::size_t layers,
                                                         const std::vector<TensorRule>& rules) {
  keys.count("block_count", layers);
  std::vector<LayerPrefixes> prefixes(layers);
  for (std::size_t layer = 0; layer < layers; ++layer) {
    prefixes[layer] = {fmt::format("{}{}.", stack, layer), fmt::format("v.blk.{}.", layer)};
    renamer.apply_all(rules, prefixes[layer]);
  }
  return prefixes;
}

void VisionImporter::require_gelu_tanh(const char* key) const {
  constexpr const char* kGelu = "gelu_pytorch_tanh";
  if (config.text(key, kGelu) != kGelu)
    config.refuse(key, "an activation other than GELU's tanh form");
}

std::string repeated(std::string_view filler, std::size_t count) {
  std::string text;
  for (; count > 0; --count) text += filler;
  return text;
}

Value embed_patches(ModelBuilder& b, Value pixels) {
  const std::size_t size = b.hyperparameters.hidden_size;
  const TensorInfo& tensor = b.checkpoint.tensor("v.patch_embd.weight");
  const bool fits =
      tensor.rows() * tensor.columns() == size * pixels.size && tensor.shape.at(0) == size;
  Matrix matrix = b.matrix(tensor.name, fits ? tensor.shape : std::vector{size, pixels.size});
  matrix.rows = size;
  matrix.columns = pixels.size;
  Projection step{.label = "patch", .input = pixels.id, .matrices = {matrix}};
  if (b.has("v.patch_embd.bias")) step.bias = b.floats("v.patch_embd.bias", {size});
  return b.append(std::move(step), size);
}

Value vision_transformer(ModelBuilder& b, Value x, std::optional<Value> turns) {
  for (std::size_t layer = 0; layer < b.hyperparameters.layers; ++layer) {
    const std::string prefix = fmt::format("v.blk.{}.", layer);
    const Value mixed = full_attention(b, layer_norm(b, x, prefix + "ln1"), prefix, turns);
    x = b.add(x, b.project({.label = "out"}, mixed, {{prefix + "attn_out", x.size}}));
    x = b.add(x, mlp(b, layer_norm(b, x, prefix + "ln2"), prefix));
  }
  return layer_norm(b, x, "v.post_ln");
}

Value axial_rope(ModelBuilder& b, Projector& projector, std::size_t head_size, double base,
                 bool rows_first) {
  if (head_size % 4 != 0) fail("2D RoPE cannot turn a head of {}", head_size);
  const std::size_t pairs = head_size / 4;  // of each axis
  std::vector<double> frequencies(pairs);
  for (std::size_t pair = 0; pair < pairs; ++pair)
    frequencies[pair] = std::pow(base, -static_cast<double>(pair) / static_cast<double>(pairs));
  projector.patch_inputs.emplace_back([=](const PatchPlace& place, std::span<float> turns) {
    for (std::size_t pair = 0; pair < 2 * pairs; ++pair) {
      const auto position = static_cast<double>((pair < pairs) == rows_first ? place.y : place.x);
      const double angle = position * frequencies[pair % pairs];
      turns[2 * pair] = static_cast<float>(std::cos(angle));
      turns[(2 * pair) + 1] = static_cast<float>(std::sin(angle));
    }
  });
  return b.new_input(head_size);
}

Value embed_positions(ModelBuilder& b, Projector& projector, const Matrix& table, std::size_t terms,
                      const PositionTerm& term) {
  projector.patch_inputs.emplace_back([=](const PatchPlace& place, std::span<float> bag) {
    for (std::size_t i = 0; i < terms; ++i) {
      const auto [row, weight] = term(place, i);
      bag[2 * i] = static_cast<float>(row);
      bag[(2 * i) + 1] = weight;
    }
  });
  return b.append(
      Embedding{.table = table, .bag = {{.buffer = b.new_input(2 * terms).id, .size = terms}}},
      table.columns);
}

}  // namespace thinbit::projectors
