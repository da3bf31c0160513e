#include "support/tiny_families.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <type_traits>

namespace thinbit::test {
namespace {

// All are small enough to act within a few dozen positions, and on logits of about 1.
constexpr float kLocalBase = 300;
constexpr float kLogitCap = 2;
constexpr float kMuseLogitScale = 1.5F;
constexpr float kRopeFactor = 4;
constexpr float kTemperatureBeta = 0.5F;
constexpr std::uint32_t kOriginalContext = 32;

template <class Function>
auto for_each_layer(const TinyModel& m, const Function& value_of) {
  std::vector<std::invoke_result_t<Function, std::uint32_t>> values;
  values.reserve(m.layers);
  for (std::uint32_t layer = 0; layer < m.layers; ++layer) values.push_back(value_of(layer));
  return values;
}

void add_gemma4_keys(const TinyModel& m, GgufWriter& file) {
  for (const std::string key : {"gemma4.attention.key_length", "gemma4.attention.value_length",
                                "gemma4.rope.dimension_count"}) {
    file.set(key, 2 * m.head_size);
    file.set(key + "_swa", m.head_size);
  }
  file.set("gemma4.attention.shared_kv_layers", m.shared_kv_layers);
  file.set("gemma4.embedding_length_per_layer_input", m.layer_input_size);
  file.set("gemma4.attention.head_count_kv", for_each_layer(m, [&](std::uint32_t layer) {
             return m.keys_are_values && !m.slides(layer) ? 1 : m.kv_heads;
           }));
  file.set("gemma4.feed_forward_length", for_each_layer(m, [&](std::uint32_t layer) {
             return m.intermediate_size * (m.shares_kv(layer) ? 2 : 1);
           }));
}

/// One row of GGUF's MXFP4 blocks, as a folder's codes and scales.
void unpack_mxfp4(std::span<const std::byte> row, Bytes& codes, Bytes& scales) {
  for (; !row.empty(); row = row.subspan(17)) {
    scales.push_back(row[0]);
    const auto code = [&](std::size_t i) {
      return (row[1 + (i % 16)] >> (i / 16 * 4)) & std::byte{15};
    };
    for (std::size_t i = 0; i < 32; i += 2) codes.push_back(code(i) | (code(i + 1) << 4));
  }
}

}  // namespace

void add_family_keys(const TinyModel& m, GgufWriter& file) {
  const std::string& family = m.architecture;
  const auto set = [&](const char* key, const auto& value) { file.set(family + "." + key, value); };
  if (m.has_windows()) {
    set("attention.sliding_window", m.window);
    set("attention.sliding_window_pattern",
        for_each_layer(m, [&](std::uint32_t layer) { return m.slides(layer); }));
  }
  if (m.has_post_norms()) set("final_logit_softcapping", kLogitCap);
  if (m.is_gemma()) set("rope.freq_base_swa", kLocalBase);
  if (family == "gemma3" || family == "gpt-oss" || family == "mistral3") {
    set("rope.scaling.type", family == "gemma3" ? "linear" : "yarn");
    set("rope.scaling.factor", kRopeFactor);
    set("rope.scaling.original_context_length", kOriginalContext);
  }
  if (family == "gemma4") {
    add_gemma4_keys(m, file);
  } else if (family == "mistral3") {
    set("rope.scaling.yarn_log_multiplier", 1.0F);
    set("attention.temperature_scale", kTemperatureBeta);
  } else if (family == "muse-glimmer") {
    set("logit_scale", kMuseLogitScale);
  } else if (family == "maple") {
    set("rope.dimension_count", m.head_size / 2);
    set("swiglu_clamp_exp", std::vector<float>(m.layers, 7));
  }
}

void add_family_settings(const TinyModel& m, HfFolder& folder) {
  const std::string& family = m.architecture;
  const auto set = [&](const char* key, const auto& value) {
    folder.config[key] = fmt::format("{}", value);
  };
  const std::string yarn = fmt::format(
      R"("rope_type": "yarn", "factor": {:.1f}, "original_max_position_embeddings": {})",
      kRopeFactor, kOriginalContext);
  if (m.has_windows()) {
    set("sliding_window", m.window);
    set("layer_types", for_each_layer(m, [&](std::uint32_t layer) {
          return std::string(m.slides(layer) ? "sliding_attention" : "full_attention");
        }));
  }
  if (m.has_post_norms()) set("final_logit_softcapping", fmt::format("{:.1f}", kLogitCap));
  if (family == "gemma3") {
    set("model_type", R"("gemma3_text")");
    set("query_pre_attn_scalar", m.head_size);
    set("rope_local_base_freq", kLocalBase);
    set("rope_scaling", fmt::format(R"({{"rope_type": "linear", "factor": {:.1f}}})", kRopeFactor));
  } else if (family == "gemma4") {
    set("model_type", R"("gemma4_text")");
    folder.config.erase("rope_theta");
    set("rope_parameters", fmt::format(R"({{
        "sliding_attention": {{"rope_type": "default", "rope_theta": {}}},
        "full_attention":
          {{"rope_type": "proportional", "rope_theta": {}, "partial_rotary_factor": 0.25}}}})",
                                       kLocalBase, kRopeBase));
    set("global_head_dim", 2 * m.head_size);
    set("attention_k_eq_v", m.keys_are_values);
    set("num_global_key_value_heads", m.keys_are_values ? "1" : "null");
    set("num_kv_shared_layers", m.shared_kv_layers);
    set("use_double_wide_mlp", m.shared_kv_layers > 0);
    set("hidden_size_per_layer_input", m.layer_input_size);
    set("vocab_size_per_layer_input", m.vocabulary);
    set("enable_moe_block", m.mlp_and_experts);
    if (folder.config.erase("num_experts_per_tok") > 0) set("top_k_experts", m.used_experts);
  } else if (family == "gpt-oss") {
    set("model_type", R"("gpt_oss")");
    set("attention_bias", true);
    set("rope_scaling", "{" + yarn + R"(, "truncate": false})");
    if (m.expert_type == "mxfp4") set("quantization_config", R"({"quant_method": "mxfp4"})");
  } else if (family == "mistral3") {
    set("model_type", R"("ministral3")");
    set("rope_parameters",
        fmt::format(R"({{{}, "mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": {}}})",
                    yarn, kTemperatureBeta));
  } else if (family == "muse-glimmer") {
    set("model_type", R"("muse_glimmer_text")");
    set("qk_scale_factor", kMuseQueryFactor);
    set("output_multiplier", kMuseLogitScale);
    set("layer_rope_theta",
        for_each_layer(m, [&](std::uint32_t layer) { return m.slides(layer) ? kRopeBase : 0; }));
  } else if (family == "maple") {
    set("hidden_act", R"("silu")");
    set("partial_rotary_factor", 0.5);
    set("nope_on_global_attention", true);
  }
}

void add_gpt_oss_experts(const Weight& stack, HfFolder& folder) {
  const std::uint64_t experts = stack.shape[0];
  const std::uint64_t rows = stack.shape[1];
  const std::uint64_t columns = stack.shape.size() == 3 ? stack.shape[2] : 1;
  const std::size_t row_bytes = stack.type->row_bytes(columns);
  const bool is_packed = stack.type->name == "mxfp4";
  Bytes codes;
  Bytes scales;
  std::vector<float> row(columns);
  std::vector<float> transposed(experts * rows * columns);
  for (std::size_t i = 0; i < experts * rows; ++i) {
    const std::size_t start = i / rows * rows;
    const std::size_t to = i % rows;
    const std::size_t from = stack.is("gate_up") ? (to / 2) + (to % 2 * rows / 2) : to;
    const auto bytes = std::span(stack.data).subspan((start + from) * row_bytes, row_bytes);
    if (is_packed) unpack_mxfp4(bytes, codes, scales);
    dequantize(*stack.type, bytes, row);
    for (std::size_t k = 0; k < columns; ++k)
      transposed[(start * columns) + (k * rows) + to] = row[k];
  }
  if (is_packed) {
    folder.tensors[stack.hf_name + "_blocks"] = {"U8", {experts, rows, columns / 32, 16}, codes};
    folder.tensors[stack.hf_name + "_scales"] = {"U8", {experts, rows, columns / 32}, scales};
    return;
  }
  std::vector shape{experts, rows};
  if (stack.shape.size() == 3) shape.insert(shape.begin() + 1, columns);
  folder.tensors[stack.hf_name] = {"F32", shape, to_bytes(transposed)};
}

}  // namespace thinbit::test
