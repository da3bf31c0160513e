#include "logit_cases.h"

#include <utility>

namespace thinbit::test {
namespace {

const TinyModel& float_qwen3() {
  static const TinyModel model{.type = "f32"};
  return model;
}

void add_yarn(GgufWriter& file) {
  file.set("qwen3.rope.scaling.type", "yarn");
  file.set("qwen3.rope.scaling.factor", 4.0F);
  file.set("qwen3.rope.scaling.original_context_length", 32U);
}

LogitCase yarn(std::string name, const std::string& settings, void (*add_keys)(GgufWriter&)) {
  const std::string usual =
      R"("rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32)";
  return {
      std::move(name), float_qwen3(), {{"rope_scaling", "{" + usual + settings + "}"}}, add_keys};
}

/// What llama.cpp's converter makes of the llama3 case's settings.
void add_llama3_divisors(GgufWriter& file) {
  std::vector<float> divisors = {1,          1.0291744F, 1.4171448F, 1.9928337F,
                                 2.8936216F, 4.427102F,  7.454414F};
  divisors.resize(32, 8);
  file.add_tensor("rope_freqs.weight", tensor_type("f32"), {divisors.size()},
                  std::as_bytes(std::span(divisors)));
}

/// With scales that all matter.
LogitCase granite(const TinyModel& model) {
  return {model.architecture,
          model,
          {{"embedding_multiplier", "3"},
           {"attention_multiplier", "0.0625"},
           {"residual_multiplier", "0.22"},
           {"logits_scaling", "6"},
           {"rms_norm_eps", "0.01"}},
          [family = model.architecture](GgufWriter& file) {
            file.set(family + ".embedding_scale", 3.0F);
            file.set(family + ".attention.scale", 0.0625F);
            file.set(family + ".residual_scale", 0.22F);
            file.set(family + ".logit_scale", 6.0F);
            file.set(family + ".attention.layer_norm_rms_epsilon", 0.01F);
          }};
}

}  // namespace

GgufWriter LogitCase::gguf() const {
  GgufWriter file = model.gguf();
  if (add_keys) add_keys(file);
  return file;
}

HfFolder LogitCase::hugging_face() const {
  HfFolder folder = model.hugging_face();
  for (const auto& [key, value] : config) folder.config[key] = value;
  return folder;
}

std::vector<LogitCase> architecture_cases() {
  return {
      {"qwen3", float_qwen3()},
      {"qwen3_wide_heads",
       {.type = "bf16",
        .hidden_size = 160,
        .heads = 2,
        .kv_heads = 1,
        .head_size = 128,
        .tied_head = true}},
      {"qwen2",
       {.architecture = "qwen2", .type = "f16", .hidden_size = 448, .heads = 7, .kv_heads = 1}},
      {"llama", {.architecture = "llama", .type = "bf16", .kv_heads = 4, .tied_head = true}},
      {"llama_biases", {.architecture = "llama", .type = "f32", .every_bias = true}},
      granite({.architecture = "granite", .type = "f32", .tied_head = true}),
  };
}

std::vector<LogitCase> rope_cases() {
  return {
      {"linear",
       float_qwen3(),
       {{"rope_scaling", R"({"type": "linear", "factor": 4.0})"}},
       [](GgufWriter& file) {
         file.set("qwen3.rope.scaling.type", "linear");
         file.set("qwen3.rope.scaling.factor", 4.0F);
       }},
      {"partial",
       float_qwen3(),
       {{"partial_rotary_factor", "0.25"}},
       [](GgufWriter& file) { file.set("qwen3.rope.dimension_count", 16U); }},
      {"llama3",
       {.architecture = "llama", .type = "f32"},
       {{"rope_theta", "null"},
        {"rope_parameters", R"({"rope_type": "llama3", "rope_theta": 5000, "factor": 8.0,
            "low_freq_factor": 1.0, "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32})"}},
       add_llama3_divisors},
      yarn("yarn", "", add_yarn),
      yarn("yarn_attention_factor", R"(, "attention_factor": 1.3)",
           [](GgufWriter& file) {
             add_yarn(file);
             file.set("qwen3.rope.scaling.yarn_attn_factor", 1.3F);
           }),
      yarn("yarn_cancelled_magnitude", R"(, "attn_factor": 0.8782488562869419)",
           [](GgufWriter& file) {
             add_yarn(file);
             file.set("qwen3.rope.scaling.yarn_attn_factor", 0.87824886F);
           }),
      yarn("yarn_multiplied_magnitude", R"(, "mscale": 3.0, "mscale_all_dim": 1.0)",
           [](GgufWriter& file) {
             add_yarn(file);
             file.set("qwen3.rope.scaling.attn_factor", 1.0921045F);
           }),
      yarn("yarn_extrapolation_factor", R"(, "extrapolation_factor": 0.5)",
           [](GgufWriter& file) {
             add_yarn(file);
             file.set("qwen3.rope.scaling.yarn_ext_factor", 0.5F);
           }),
      yarn("yarn_own_ramp", R"(, "beta_fast": 3.0, "beta_slow": 0.25, "truncate": false)",
           [](GgufWriter& file) {
             add_yarn(file);
             file.set("qwen3.rope.scaling.yarn_beta_fast", 3.0F);
             file.set("qwen3.rope.scaling.yarn_beta_slow", 0.25F);
             file.set("qwen3.rope.scaling.yarn_truncate", false);
           }),
  };
}

std::vector<LogitCase> hybrid_cases() {
  return {
      {"qwen35", {.architecture = "qwen35", .type = "f32", .layers = 3, .net_head_size = 32}},
      {"qwen35_published_heads",
       {.architecture = "qwen35",
        .type = "bf16",
        .hidden_size = 128,
        .heads = 2,
        .kv_heads = 1,
        .head_size = 256,
        .tied_head = true,
        .key_heads = 2,
        .value_heads = 2,
        .net_head_size = 128}},
      {"qwen35_binary", {.architecture = "qwen35", .type = "q1_0"}},
  };
}

std::vector<LogitCase> expert_cases() {
  // In a single layer only the probed positions' choices matter, so every chosen expert can count.
  const TinyModel even{.architecture = "qwen3moe",
                       .type = "f32",
                       .layers = 1,
                       .used_experts = 3,
                       .expert_size = 64,
                       .router_scale = 1};
  return {
      {"qwen3moe", {.architecture = "qwen3moe", .type = "bf16", .seed = 4, .expert_size = 96}},
      {"qwen3moe_even", even},
      {"qwen3moe_unnormalised",
       even,
       {{"norm_topk_prob", "false"}},
       [](GgufWriter& file) { file.set("qwen3moe.expert_weights_norm", false); }},
      {"qwen3moe_ternary",
       {.architecture = "qwen3moe", .type = "q2_0", .expert_size = 64, .fused_experts = true}},
      {"qwen35moe",
       {.architecture = "qwen35moe",
        .type = "f16",
        .intermediate_size = 96,
        .seed = 4,
        .net_head_size = 32,
        .expert_size = 64,
        .fused_experts = true}},
      {"qwen35moe_k_quant",
       {.architecture = "qwen35moe",
        .type = "q4_k",
        .intermediate_size = 256,
        .seed = 4,
        .value_heads = 4}},
      granite({.architecture = "granitemoe",
               .type = "f32",
               .tied_head = true,
               .seed = 4,
               .expert_size = 64}),
  };
}

std::vector<LogitCase> rotation_cases() {
  return {
      {"rotated_qwen3", {.type = "f16", .rotation_block = 256}},
      {"rotated_qwen35", {.architecture = "qwen35", .type = "f32", .rotation_block = 128}},
      {"rotated_tied_ungrouped",
       {.architecture = "qwen35",
        .type = "f16",
        .tied_head = true,
        .rotation_block = 64,
        .gdn_v_grouped = false}},
      {"rotated_ternary_gates", {.architecture = "qwen35", .type = "q2_0", .rotation_block = 128}},
      {"rotated_bf16_gates",
       {.architecture = "qwen35", .type = "pq2_0", .gate_type = "bf16", .rotation_block = 128}},
      {"rotated_tied_f32_gates",
       {.architecture = "qwen35",
        .type = "ptq1_0",
        .tied_head = true,
        .gate_type = "f32",
        .rotation_block = 128}},
  };
}

std::vector<LogitCase> type_cases() {
  const std::array architectures = {"qwen3", "qwen2", "llama"};
  std::vector<LogitCase> cases;
  for (const TensorType* type : tensor_types()) {
    // Chosen by id, so that a new type leaves the other cases as they are.
    const char* architecture = architectures[type->gguf_id % architectures.size()];
    const std::string name(type->name);
    cases.push_back({name, {.architecture = architecture, .type = name}});
  }
  return cases;
}

std::vector<TokenId> probe_tokens() {
  std::vector<TokenId> tokens;
  for (std::size_t i = 0; i <= kProbedPositions.back(); ++i) {
    tokens.push_back(static_cast<TokenId>((i * 37 + 5) % TinyModel{}.vocabulary));
  }
  return tokens;
}

}  // namespace thinbit::test
