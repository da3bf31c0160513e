// Muse Glimmer: Gemma's four norms around gated attention and SwiGLU. Three layers in four slide,
// and only those have RoPE.

#include <cstring>

#include "formats/types/list.h"
#include "model/architectures/gemma.h"

namespace thinbit::architectures {
namespace {

constexpr std::size_t kMuseSlidingPeriod = 4;
constexpr float kPostNormEpsilon = 1e-8F;  // GGUF has no key for it

void build_muse_glimmer(ModelBuilder& b) {
  const Value row = b.embed();
  const Value embedding = b.append(Combine{.label = "embedding_norm",
                                           .input = row.id,
                                           .size = row.size,
                                           .norm = b.unweighted_norm(row.size)},
                                   row.size);
  const Value last = stack_layers(b, embedding, [](const Layer& layer, Value x) {
    const auto add = [&](Value update, std::string_view norm) {
      return add_normed(layer, x, update, {layer.norm(norm, x.size).weight, kPostNormEpsilon});
    };
    x = add(self_attention(layer, x,
                           {.qk_norm = true,
                            .gates = Attention::Gates::kLast,
                            .sliding_period = kMuseSlidingPeriod,
                            .sliding_rope = SlidingRope::kOnly}),
            "post_attention_norm");
    return add(gated_mlp(layer, x), "post_ffw_norm");
  });
  b.output_logits(last, b.norm("output_norm", last.size));
  scale_logits(b, b.keys.positive("logit_scale"));
  cap_logits(b);
}

/// transformers counts the default layers from the last, and lists those with RoPE separately.
void import_layers(const Importer& importer) {
  const HfConfig& config = importer.config;
  std::vector<bool> sliding = importer.import_sliding_layers(kMuseSlidingPeriod);
  std::vector<bool> usual;
  for (std::size_t left = sliding.size(); left-- > 0;)
    usual.push_back(left % kMuseSlidingPeriod != 0);
  if (!config.has("layer_types")) {
    sliding = usual;
    importer.keys.set("attention.sliding_window_pattern", sliding);
    importer.keys.count("attention.sliding_window",
                        config.count("sliding_window", kMaxTrainedContext));
  }
  std::vector<bool> turning;
  for (const double base : config.numbers("layer_rope_theta")) turning.push_back(base != 0);
  const bool is_listed = config.has("layer_rope_theta");
  if ((is_listed ? turning : usual) != sliding) {
    config.refuse(is_listed ? "layer_rope_theta" : "layer_types",
                  "RoPE in other layers than the sliding ones");
  }
}

void add_constant(TensorRenamer& renamer, const std::string& name, std::size_t size, float value) {
  const auto fill = [value](std::size_t /*row*/, std::span<std::byte> bytes) {
    for (std::size_t i = 0; i < bytes.size(); i += sizeof value) {
      std::memcpy(&bytes[i], &value, sizeof value);
    }
  };
  renamer.add({name, &types::f32, {size}}, {.name = name, .read_row = fill});
}

void import_muse_glimmer(Importer& importer) {
  const HfConfig& config = importer.config;
  importer.add_defaults(R"({
    "head_dim": 128, "rms_norm_eps": 1e-5, "sliding_window": 2048, "qk_scale_factor": 3.87,
    "final_logit_softcapping": 20, "output_multiplier": 0.19611613513818404})");
  config.require("post_norm_eps", kPostNormEpsilon, "an epsilon of the norms after each block");
  importer.keys.number("final_logit_softcapping", config.positive("final_logit_softcapping"));
  importer.keys.number("logit_scale", config.positive("output_multiplier"));
  import_layers(importer);

  // The heads' norms have no weights in a folder. In GGUF they carry the queries' factor.
  const std::size_t head_size = config.count("head_dim", kMaxHeadSize);
  const auto factor = static_cast<float>(config.positive("qk_scale_factor"));
  importer.import_layer = [&](TensorRenamer& renamer, const LayerPrefixes& prefixes) {
    add_constant(renamer, prefixes.gguf + "attn_q_norm.weight", head_size, factor);
    add_constant(renamer, prefixes.gguf + "attn_k_norm.weight", head_size, 1);
  };
  std::vector<TensorRule> rules = sandwich_norm_rules(plus_one);
  rules.push_back({"self_attn.gate_proj", "attn_gate"});
  importer.import_decoder(std::move(rules));
}

}  // namespace

Architecture muse_glimmer() {
  return {.name = "muse-glimmer",
          .hf_names = {"muse_glimmer", "muse_glimmer_text"},
          .build = build_muse_glimmer,
          .import = import_muse_glimmer,
          .gguf_pairing = Rope::Pairing::kAdjacent};
}

}  // namespace thinbit::architectures
