#include "model/architectures/gemma.h"

#include <cmath>

namespace thinbit::architectures {
namespace {

constexpr const char* kGelu = "gelu_pytorch_tanh";
constexpr const char* kOtherActivation = "an activation other than GELU's tanh form";

}  // namespace

Value embed_gemma(ModelBuilder& b) {
  if (const char* key = "hidden_activation"; b.keys.get<std::string_view>(key, kGelu) != kGelu) {
    b.keys.refuse(key, kOtherActivation);
  }
  return b.embed(std::sqrt(static_cast<float>(b.hyperparameters.hidden_size)));
}

void import_gemma_settings(const Importer& importer) {
  const HfConfig& config = importer.config;
  for (const char* key : {"hidden_activation", "hidden_act"}) {
    if (config.text(key, kGelu) != kGelu) config.refuse(key, kOtherActivation);
  }
  if (const char* key = "final_logit_softcapping"; config.has(key)) {
    importer.keys.number(key, config.positive(key));
  }

  double base = config.positive("rope_local_base_freq", kDefaultRopeBase);
  if (config.has("rope_parameters") && config.object("rope_parameters").has("sliding_attention")) {
    const HfConfig local = config.object("rope_parameters").object("sliding_attention");
    for (const char* key : {"rope_type", "type"}) {
      if (local.text(key, "default") != "default")
        local.refuse(key, "scaled RoPE in sliding layers");
    }
    local.require("partial_rotary_factor", 1, "a rotated share of a sliding layer's heads");
    base = local.positive("rope_theta", base);
  }
  importer.keys.number("rope.freq_base_swa", base);
}

std::vector<TensorRule> sandwich_norm_rules(const ValueMap& map) {
  return {{"input_layernorm", "attn_norm", map},
          {"post_attention_layernorm", "post_attention_norm", map},
          {"pre_feedforward_layernorm", "ffn_norm", map},
          {"post_feedforward_layernorm", "post_ffw_norm", map}};
}

}  // namespace thinbit::architectures
