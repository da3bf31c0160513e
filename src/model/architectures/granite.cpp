// Granite 3, dense or with experts, and dense Granite 4: a plain decoder that scales its
// embeddings, attention scores, residual updates and logits.

#include <algorithm>

#include "model/blocks.h"
#include "model/importer.h"

namespace thinbit::architectures {
namespace {

template <FeedForward kFeedForward>
void build_granite(ModelBuilder& b) {
  if (!b.keys.get<bool>("rope.scaling.finetuned", true)) {
    b.keys.refuse("rope.scaling.finetuned", "attention without RoPE");
  }
  // As in llama.cpp, a scale of 0 is unset.
  const auto scale = [&](std::string_view key) -> std::optional<float> {
    if (b.keys.get<double>(key, 0) == 0) return std::nullopt;
    return b.keys.positive(key);
  };
  // Scaling every update is the same as dividing the residual by that scale, which RMS norms see
  // only in their epsilon. So the adds stay plain, and become epilogues.
  const double residual = scale("residual_scale").value_or(1);
  b.norm_epsilon = checked_positive("the norms' epsilon over residual_scale squared",
                                    b.norm_epsilon / (residual * residual));
  const Value x = b.embed(checked_positive("embedding_scale over residual_scale",
                                           scale("embedding_scale").value_or(1) / residual));
  plain_decoder(b, x, {.scale = scale("attention.scale")}, kFeedForward);
  scale_logits(b, 1 / b.keys.positive("logit_scale"));
}

void import_scales(const Importer& importer) {
  const HfConfig& config = importer.config;
  importer.keys.number("embedding_scale", config.positive("embedding_multiplier", 1));
  importer.keys.number("attention.scale", config.positive("attention_multiplier", 1));
  importer.keys.number("residual_scale", config.positive("residual_multiplier", 1));
  importer.keys.number("logit_scale", config.positive("logits_scaling", 1));
}

void import_granite(Importer& importer) {
  const HfConfig& config = importer.config;
  import_scales(importer);
  if (config.text("model_type") == "granite") return importer.import_decoder();

  // Granite 4's dense models are hybrids with no Mamba layer, and no expert but the shared one.
  const std::vector<std::string> types = config.texts("layer_types");
  const auto attends = [](const std::string& type) {
    return type == "attention" || type == "full_attention";
  };
  if (types.empty() || !std::ranges::all_of(types, attends) ||
      config.text("position_embedding_type", "") != "rope") {
    fail(
        "only dense Granite is supported: in config.json, 'layer_types' must all be attention, and "
        "'position_embedding_type' must be rope");
  }
  importer.import_decoder(
      {{.hf = "shared_mlp.input_linear", .gguf = "ffn_gate", .part = 0, .parts = 2},
       {.hf = "shared_mlp.input_linear", .gguf = "ffn_up", .part = 1, .parts = 2},
       {"shared_mlp.output_linear", "ffn_down"}});
  importer.keys.count("feed_forward_length",
                      config.count("shared_intermediate_size", kMaxVectorSize));
}

void import_granitemoe(Importer& importer) {
  import_scales(importer);
  importer.import_experts({.size_key = "intermediate_size",
                           .module = "block_sparse_moe.experts",
                           .gate_up_alias = "block_sparse_moe.input_linear.weight",
                           .down_alias = "block_sparse_moe.output_linear.weight"});
  importer.import_decoder({{"block_sparse_moe.router.layer", "ffn_gate_inp"},
                           {"block_sparse_moe.router", "ffn_gate_inp"}});
}

}  // namespace

Architecture granite() {
  return {.name = "granite",
          .hf_names = {"granite", "granitemoehybrid"},
          .build = build_granite<FeedForward::kGatedMlp>,
          .import = import_granite,
          .gguf_pairing = Rope::Pairing::kAdjacent,
          .has_rope_divisors = true};
}

Architecture granitemoe() {
  Architecture family = granite();
  family.name = "granitemoe";
  family.hf_names = {"granitemoe"};
  family.build = build_granite<FeedForward::kExperts>;
  family.import = import_granitemoe;
  return family;
}

}  // namespace thinbit::architectures
