#include "model/projectors/siglip.h"

#include "base/error.h"

namespace thinbit::projectors {

Value siglip(ModelBuilder& b, Projector& projector) {
  const std::size_t patch = projector.patch = b.keys.count("patch_size", kMaxPatch);
  const std::size_t pixels = b.keys.count("image_size", kMaxTileSide);
  const std::size_t side = pixels / patch;
  if (side == 0 || side % projector.merge != 0) {
    fail("{} patches on a side do not make tokens of {}", side, projector.merge);
  }
  projector.most_tokens = projector.token_grid({pixels, pixels}).pixels();

  const Value x = embed_patches(b, b.new_input(kColors * patch * patch));
  const Value positions =
      embed_positions(b, projector, b.matrix("v.position_embd.weight", {side * side, x.size}), 1,
                      [side](const PatchPlace& place, std::size_t) {
                        return WeightedRow{(place.y * side) + place.x};
                      });
  return vision_transformer(b, b.add(x, positions));
}

void import_siglip(VisionImporter& importer) {
  const HfConfig& config = importer.config;
  const KeyWriter& keys = importer.keys;
  importer.require_gelu_tanh("hidden_act");
  const std::string root = importer.module_of("embeddings.patch_embedding.weight");
  const TensorInfo& kernel = importer.tensors.get(root + "embeddings.patch_embedding.weight");
  keys.count("embedding_length", kernel.shape.at(0));
  keys.count("patch_size", kernel.columns());
  keys.count("image_size", config.count("image_size", kMaxTileSide));
  keys.count("attention.head_count", config.count("num_attention_heads", kMaxHeads, 16));
  keys.number("attention.layer_norm_epsilon", config.positive("layer_norm_eps", 1e-6));
  importer.renamer.apply_all({{"embeddings.patch_embedding", "patch_embd"},
                              {"embeddings.position_embedding", "position_embd"},
                              {"post_layernorm", "post_ln"}},
                             {root, "v."});
  importer.import_layers(root + "encoder.layers.",
                         config.count("num_hidden_layers", kMaxLayers, 12),
                         {{"layer_norm1", "ln1"},
                          {"self_attn.q_proj", "attn_q"},
                          {"self_attn.k_proj", "attn_k"},
                          {"self_attn.v_proj", "attn_v"},
                          {"self_attn.out_proj", "attn_out"},
                          {"layer_norm2", "ln2"},
                          {"mlp.fc1", "ffn_up"},
                          {"mlp.fc2", "ffn_down"}});
}

}  // namespace thinbit::projectors
