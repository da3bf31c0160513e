#include <utility>

#include "logit_cases.h"
#include "support/tiny_weights.h"

namespace thinbit::test {
namespace {

/// Makes each block add about 1e5 to the residual, which float16 cannot hold.
constexpr float kLargePostNorms = 1e5F;

TinyModel small(const std::string& architecture, const char* type) {
  TinyModel model{.architecture = architecture,
                  .type = type,
                  .hidden_size = 128,
                  .intermediate_size = 160,
                  .tied_head = architecture.starts_with("gemma"),
                  .expert_size = 96};
  // Clamped experts dominate the residual, where a sharp router would multiply rounding errors.
  if (model.has_clamps()) {
    model.router_scale = 2;
    model.used_experts = 7;
    model.seed = 2;
  }
  return model;
}

TinyModel with_experts(TinyModel gemma4, std::uint64_t seed) {
  gemma4.seed = seed;
  gemma4.keys_are_values = gemma4.mlp_and_experts = gemma4.fused_experts = true;
  return gemma4;
}

/// As E2B and E4B. With six layers, each shared one has two earlier ones of its kind.
TinyModel with_layer_inputs(TinyModel gemma4, std::uint32_t layers) {
  gemma4.layers = layers;
  gemma4.shared_kv_layers = 2;
  gemma4.layer_input_size = 32;
  return gemma4;
}

template <class Field, class Value>
TinyModel with(TinyModel model, Field TinyModel::* field, const Value& value) {
  model.*field = value;
  return model;
}

TinyModel smallest(const std::string& architecture) {
  TinyModel model = small(architecture, "bf16");
  model.hidden_size = model.intermediate_size = model.expert_size = 32;
  model.heads = 2;
  model.kv_heads = 1;
  model.head_size = 16;
  model.experts = 3;
  model.used_experts = 2;
  model.router_scale = TinyModel{}.router_scale;
  model.seed = TinyModel{}.seed;
  return model;
}

/// No key holds Gemma 3's scale of the scores, so this one goes into the queries' norms.
LogitCase gemma3_with_own_scale() {
  return {"gemma3_own_scale",
          small("gemma3", "bf16"),
          {{"query_pre_attn_scalar", "16"}},
          [](GgufWriter& file) {
            for (GgufWriter::Tensor& tensor : file.tensors) {
              if (!tensor.name.ends_with("attn_q_norm.weight")) continue;
              std::vector<float> weights =
                  to_floats(tensor_type("f32"), tensor.shape[0], tensor.data);
              for (float& weight : weights) weight *= 2;
              tensor.data = to_bytes(weights);
            }
          }};
}

/// The 27B, which only its 62 layers identify, scales its scores by hidden size / heads.
LogitCase gemma3_with_62_layers() {
  TinyModel model = with(smallest("gemma3"), &TinyModel::layers, 62);
  model.hidden_size = 64;
  model.post_norm_scale = 0.125F;
  return {"gemma3_62_layers", model, {{"query_pre_attn_scalar", "32"}}};
}

}  // namespace

std::vector<LogitCase> family_cases() {
  const auto large = [](const TinyModel& model) {
    return with(model, &TinyModel::post_norm_scale, kLargePostNorms);
  };
  TinyModel published_heads = with(small("gemma4", "q8_0"), &TinyModel::head_size, 256);
  published_heads.keys_are_values = true;
  TinyModel ternary = small("maple", "tq2_0");
  ternary.hidden_size = ternary.expert_size = 256;
  ternary.head_size = 128;
  return {
      {"gemma3", with(small("gemma3", "f32"), &TinyModel::layers, 3)},
      gemma3_with_own_scale(),
      gemma3_with_62_layers(),
      {"gemma3_large_residual", large(small("gemma3", "f16"))},
      {"gemma3_large_residual_q4_0", large(small("gemma3", "q4_0"))},
      {"gemma4", with(small("gemma4", "f32"), &TinyModel::keys_are_values, true)},
      {"gemma4_unified", small("gemma4", "bf16"), {{"model_type", R"("gemma4_unified_text")"}}},
      {"gemma4_published_heads", published_heads},
      {"gemma4_experts", with_experts(small("gemma4", "f32"), 3)},
      {"gemma4_experts_q4_0", with_experts(small("gemma4", "q4_0"), 1)},
      {"gemma4_experts_large_residual", large(with_experts(small("gemma4", "q8_0"), 7))},
      {"gemma4_experts_shared_kv", with_layer_inputs(with_experts(small("gemma4", "f16"), 7), 4)},
      {"gemma4_layer_inputs", with_layer_inputs(small("gemma4", "f32"), 6)},
      {"gemma4_layer_inputs_q8_0", with_layer_inputs(small("gemma4", "q8_0"), 4)},
      {"gemma4_layer_inputs_large_residual", large(with_layer_inputs(small("gemma4", "bf16"), 4))},
      {"gemma4_layer_inputs_large_residual_q8_0",
       large(with_layer_inputs(small("gemma4", "q8_0"), 4))},
      {"gpt_oss", small("gpt-oss", "f32")},
      {"gpt_oss_mxfp4", with(small("gpt-oss", "q8_0"), &TinyModel::expert_type, "mxfp4")},
      {"mistral3", small("mistral3", "f32")},
      {"mistral3_q4_0", small("mistral3", "q4_0")},
      {"muse_glimmer", with(small("muse-glimmer", "f32"), &TinyModel::layers, 3)},
      {"muse_glimmer_q4_0", small("muse-glimmer", "q4_0")},
      {"maple", small("maple", "f32")},
      {"maple_ternary", ternary},
  };
}

std::vector<LogitCase> converted_cases() {
  // The converter does not write Gemma 3's pattern, so it must be the published one.
  TinyModel gemma3 = smallest("gemma3");
  gemma3.layers = gemma3.sliding_period = 6;
  return {
      {"gemma3_converted", gemma3},
      {"gemma4_experts_converted", with_experts(smallest("gemma4"), 1)},
      {"gemma4_layer_inputs_converted", with_layer_inputs(smallest("gemma4"), 4)},
      {"gpt_oss_converted", with(smallest("gpt-oss"), &TinyModel::expert_type, "mxfp4")},
      {"mistral3_converted", smallest("mistral3")},
      {"muse_glimmer_converted", smallest("muse-glimmer")},
      {"maple_converted", smallest("maple")},
  };
}

}  // namespace thinbit::test
