#include "support/tiny_weights.h"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "formats/quantize/random_weights.h"
#include "formats/tensor_table.h"

namespace thinbit::test {
namespace {

/// The norm before clamped experts is so large that the clamps act on one value in six.
constexpr float kClampedNormScale = 5;

/// A tensor's seed is its place in the list, so a family's order must not change.
class WeightList {
 public:
  explicit WeightList(const TinyModel& model) : m_(model) {}

  std::vector<Weight> make() && {
    add_matrix("token_embd", is("maple") ? "model.word_embeddings" : "model.embed_tokens",
               m_.vocabulary, m_.hidden_size);
    add_norm("output_norm", "model.norm", m_.hidden_size);
    if (!m_.tied_head) add_matrix("output", "lm_head", m_.vocabulary, m_.hidden_size);
    if (m_.layer_input_size != 0) {
      const std::uint64_t all = std::uint64_t{m_.layers} * m_.layer_input_size;
      add_matrix("per_layer_token_embd", "model.embed_tokens_per_layer", m_.vocabulary, all);
      add_matrix("per_layer_model_proj", "model.per_layer_model_projection", all, m_.hidden_size);
      add_norm("per_layer_proj_norm", "model.per_layer_projection_norm", m_.layer_input_size);
    }
    if (is("gemma4")) {
      std::vector<float> divisors(m_.head_size / 4, 1);
      divisors.resize(m_.head_size, 1e30F);
      add_to_gguf("rope_freqs.weight", divisors);
    }
    for (std::uint32_t layer = 0; layer < m_.blocks(); ++layer) add_layer(layer);
    if (m_.draft_layer) {
      hf_prefix_ = "mtp.";
      add_matrix("nextn.eh_proj", "fc", m_.hidden_size, std::uint64_t{2} * m_.hidden_size);
      add_norm("nextn.enorm", "pre_fc_norm_embedding", m_.hidden_size);
      add_norm("nextn.hnorm", "pre_fc_norm_hidden", m_.hidden_size);
      add_norm("nextn.shared_head_norm", "norm", m_.hidden_size);
    }
    return std::move(weights_);
  }

 private:
  [[nodiscard]] bool is(std::string_view family) const { return m_.architecture == family; }
  [[nodiscard]] std::uint64_t next_seed() const { return (m_.seed * 1000) + weights_.size(); }

  [[nodiscard]] std::vector<float> random_floats(std::size_t rows, std::size_t columns) const {
    return to_floats(f32_, rows * columns, random_matrix_bytes(f32_, rows, columns, next_seed()));
  }
  void add(const std::string& gguf, const std::string& hf, const TensorType& type,
           std::vector<std::uint64_t> shape, Bytes data) {
    weights_.push_back({gguf_prefix_ + gguf, hf.empty() ? "" : hf_prefix_ + hf, &type,
                        std::move(shape), std::move(data)});
  }
  void add_to_gguf(const std::string& name, const std::vector<float>& values) {
    add(name, "", f32_, {values.size()}, to_bytes(values));
  }
  void add_vector(const std::string& gguf, const std::string& hf, std::uint64_t size, float mean,
                  float scale = 1) {
    constexpr std::size_t kColumns = 16;  // so that the values spread by 1 / sqrt(16)
    std::vector<float> values = random_floats((size / kColumns) + 1, kColumns);
    values.resize(size);
    for (float& value : values) value = (value + mean) * scale;
    add(gguf, hf, f32_, {size}, to_bytes(values));
  }
  void add_norm(const std::string& gguf, const std::string& hf, std::uint64_t size,
                float scale = 1) {
    add_vector(gguf + ".weight", hf + ".weight", size, 1, scale);
  }
  void add_matrix(const std::string& gguf, const std::string& hf, std::uint64_t rows,
                  std::uint64_t columns, bool bias = false) {
    const bool has_own_type = !m_.gate_type.empty() && Weight{gguf}.is_gate();
    const TensorType& type = tensor_type(has_own_type ? m_.gate_type : m_.type);
    add(gguf + ".weight", hf + ".weight", type, {rows, columns},
        random_matrix_bytes(type, rows, columns, next_seed()));
    if (bias) add_vector(gguf + ".bias", hf + ".bias", rows, 0);
  }
  void add_router(const std::string& gguf, const std::string& hf, std::uint64_t rows, float scale) {
    std::vector<float> values = random_floats(rows, m_.hidden_size);
    for (float& value : values) value *= scale;
    add(gguf + ".weight", hf + ".weight", f32_, {rows, m_.hidden_size}, to_bytes(values));
  }
  void add_stack(const std::string& gguf, const std::string& hf, std::uint64_t rows,
                 std::uint64_t columns) {
    const TensorType& type = tensor_type(m_.expert_type.empty() ? m_.type : m_.expert_type);
    add(gguf + ".weight", hf, type, {m_.experts, rows, columns},
        random_matrix_bytes(type, m_.experts * rows, columns, next_seed()));
    if (!is("gpt-oss")) return;
    add_vector(gguf + ".bias", hf + "_bias", m_.experts * rows, 0, 4);
    weights_.back().shape = {m_.experts, rows};
  }

  void add_attention(std::uint32_t layer) {
    const bool is_wide = is("gemma4") && !m_.slides(layer);
    const bool lacks_values = is_wide && m_.keys_are_values;
    const std::uint64_t size = std::uint64_t{m_.head_size} * (is_wide ? 2 : 1);
    const std::uint64_t queries = m_.heads * size;
    const std::uint64_t keys = (lacks_values ? 1 : m_.kv_heads) * size;
    const bool out_bias = m_.every_bias || is("gpt-oss");
    const bool bias = out_bias || is("qwen2");
    add_matrix("attn_q", "self_attn.q_proj", m_.is_hybrid() ? 2 * queries : queries, m_.hidden_size,
               bias);
    if (!m_.shares_kv(layer)) {
      add_matrix("attn_k", "self_attn.k_proj", keys, m_.hidden_size, bias);
      if (!lacks_values) add_matrix("attn_v", "self_attn.v_proj", keys, m_.hidden_size, bias);
    }
    add_matrix("attn_output", "self_attn.o_proj", m_.hidden_size, queries, out_bias);
    if (m_.architecture.starts_with("qwen3") || m_.is_gemma() || is("maple")) {
      // Gemma 4 leaves the scale of the scores to these weights.
      add_norm("attn_q_norm", "self_attn.q_norm", size,
               is("gemma4") ? 1 / std::sqrt(static_cast<float>(size)) : 1);
      if (!m_.shares_kv(layer)) add_norm("attn_k_norm", "self_attn.k_norm", size);
    } else if (is("gpt-oss")) {
      add_vector("attn_sinks.weight", "self_attn.sinks", m_.heads, 0.5F, 4);
    } else if (is("muse-glimmer")) {
      add_matrix("attn_gate", "self_attn.gate_proj", queries, m_.hidden_size);
      add_to_gguf("attn_q_norm.weight", std::vector<float>(size, kMuseQueryFactor));
      add_to_gguf("attn_k_norm.weight", std::vector<float>(size, 1));
    }
  }

  void add_delta_net() {
    const std::uint64_t values = std::uint64_t{m_.value_heads} * m_.net_head_size;
    const std::uint64_t channels = (std::uint64_t{2} * m_.key_heads * m_.net_head_size) + values;
    add_matrix("attn_qkv", "linear_attn.in_proj_qkv", channels, m_.hidden_size);
    add_matrix("attn_gate", "linear_attn.in_proj_z", values, m_.hidden_size);
    add_matrix("ssm_alpha", "linear_attn.in_proj_a", m_.value_heads, m_.hidden_size);
    add_matrix("ssm_beta", "linear_attn.in_proj_b", m_.value_heads, m_.hidden_size);
    add_vector("ssm_conv1d.weight", "linear_attn.conv1d.weight", channels * kTaps, 0.1F);
    weights_.back().shape = {channels, kTaps};
    add_vector("ssm_a", "linear_attn.A_log", m_.value_heads, -1);
    add_vector("ssm_dt.bias", "linear_attn.dt_bias", m_.value_heads, -3);  // for a long memory
    add_norm("ssm_norm", "linear_attn.norm", m_.net_head_size);
    add_matrix("ssm_out", "linear_attn.out_proj", m_.hidden_size, values);
  }

  void add_mlp(const std::string& gguf, const std::string& hf, std::uint64_t size) {
    add_matrix("ffn_gate" + gguf, hf + "gate_proj", size, m_.hidden_size, m_.every_bias);
    add_matrix("ffn_up" + gguf, hf + "up_proj", size, m_.hidden_size, m_.every_bias);
    add_matrix("ffn_down" + gguf, hf + "down_proj", m_.hidden_size, size, m_.every_bias);
  }

  void add_experts() {
    const std::string module = is("gemma4") ? "experts." : "mlp.experts.";
    std::array<std::string, 3> names{"mlp.gate", module + "gate_up_proj", module + "down_proj"};
    if (is("gemma4")) names[0] = "router.proj";
    if (is("gpt-oss")) names[0] = "mlp.router";
    if (m_.is_granite()) {
      names = {"block_sparse_moe.router.layer", "block_sparse_moe.input_linear.weight",
               "block_sparse_moe.output_linear.weight"};
    }
    add_router("ffn_gate_inp", names[0], m_.experts,
               m_.router_scale / (m_.has_clamps() ? kClampedNormScale : 1));
    add_stack("ffn_gate_up_exps", names[1], std::uint64_t{2} * m_.expert_size, m_.hidden_size);
    add_stack("ffn_down_exps", names[2], m_.hidden_size, m_.expert_size);
    if (is("gpt-oss")) add_vector("ffn_gate_inp.bias", "mlp.router.bias", m_.experts, 0, 4);
    if (!m_.is_hybrid()) return;
    add_router("ffn_gate_inp_shexp", "mlp.shared_expert_gate", 1, 1);
    add_mlp("_shexp", "mlp.shared_expert.", m_.intermediate_size);
  }

  /// All that follows attention in a layer with norms after its blocks.
  void add_post_normed(std::uint32_t layer) {
    const std::uint64_t size = m_.hidden_size;
    add_norm("post_attention_norm", "post_attention_layernorm", size, m_.post_norm_scale);
    add_norm("ffn_norm", "pre_feedforward_layernorm", size);
    add_mlp("", "mlp.", std::uint64_t{m_.intermediate_size} * (m_.shares_kv(layer) ? 2 : 1));
    add_norm("post_ffw_norm", "post_feedforward_layernorm", size, m_.post_norm_scale);
    if (m_.mlp_and_experts) {
      add_experts();
      add_vector("ffn_gate_inp.scale", "router.scale", size, 1,
                 std::sqrt(static_cast<float>(size)));
      add_vector("ffn_down_exps.scale", "router.per_expert_scale", m_.experts, 0.75F);
      add_norm("pre_ffw_norm_2", "pre_feedforward_layernorm_2", size);
      add_norm("post_ffw_norm_1", "post_feedforward_layernorm_1", size);
      add_norm("post_ffw_norm_2", "post_feedforward_layernorm_2", size);
    }
    if (m_.layer_input_size != 0) {
      add_matrix("inp_gate", "per_layer_input_gate", m_.layer_input_size, size);
      add_matrix("proj", "per_layer_projection", size, m_.layer_input_size);
      add_norm("post_norm", "post_per_layer_input_norm", size, m_.post_norm_scale);
    }
    if (is("gemma4")) add_vector("layer_output_scale.weight", "layer_scalar", 1, 3, 0.25F);
  }

  void add_layer(std::uint32_t layer) {
    const bool drafts = layer == m_.layers;
    gguf_prefix_ = fmt::format("blk.{}.", layer);
    hf_prefix_ = drafts ? "mtp.layers.0." : fmt::format("model.layers.{}.", layer);
    add_norm("attn_norm", "input_layernorm", m_.hidden_size);
    if (m_.is_hybrid() && !drafts && (layer + 1) % m_.attention_interval != 0) {
      add_delta_net();
    } else {
      add_attention(layer);
    }
    if (m_.has_post_norms()) return add_post_normed(layer);
    add_norm(m_.is_hybrid() || is("gpt-oss") ? "post_attention_norm" : "ffn_norm",
             "post_attention_layernorm", m_.hidden_size, m_.has_clamps() ? kClampedNormScale : 1);
    m_.has_experts() ? add_experts() : add_mlp("", "mlp.", m_.intermediate_size);
  }

  const TinyModel& m_;
  const TensorType& f32_ = tensor_type("f32");
  std::vector<Weight> weights_;
  std::string gguf_prefix_;
  std::string hf_prefix_;
};

}  // namespace

Bytes to_bytes(const std::vector<float>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

std::vector<float> to_floats(const TensorType& type, std::size_t count, const Bytes& data) {
  return TensorInfo{.type = &type, .shape = {count}, .bytes = data}.to_floats();
}

std::vector<Weight> make_weights(const TinyModel& model) { return WeightList(model).make(); }

}  // namespace thinbit::test
