#include "support/tiny_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <cmath>
#include <fstream>
#include <random>
#include <set>
#include <utility>

#include "support/tiny_families.h"
#include "support/tiny_weights.h"

namespace thinbit::test {
namespace {

constexpr float kNormEpsilon = 1e-4F;

/// Run `index` of `count` equal runs.
std::span<const std::byte> run_of(const Bytes& data, std::size_t index, std::size_t count) {
  return std::span(data).subspan(index * data.size() / count, data.size() / count);
}

/// Adds the gate and up halves of each expert as two tensors.
void add_halves(const Weight& fused, GgufWriter& file) {
  const std::uint64_t experts = fused.shape[0];
  std::vector<std::uint64_t> shape = fused.shape;
  shape[1] /= 2;
  for (std::size_t half = 0; const char* kind : {"gate", "up"}) {
    constexpr std::string_view kBoth = "gate_up";
    std::string name = fused.gguf_name;
    name.replace(name.find(kBoth), kBoth.size(), kind);
    Bytes data;
    for (std::size_t i = half++; i < 2 * experts; i += 2) {
      const std::span run = run_of(fused.data, i, 2 * experts);
      data.insert(data.end(), run.begin(), run.end());
    }
    file.add_tensor(name, *fused.type, shape, data);
  }
}

/// Adds a tensor for each matrix of each expert.
void add_each_expert(const Weight& fused, const std::string& dtype, HfFolder& folder) {
  const std::vector<const char*> kinds =
      fused.is("down") ? std::vector{"down"} : std::vector{"gate", "up"};
  const std::string module = fused.hf_name.substr(0, fused.hf_name.rfind('.'));
  const std::size_t count = fused.shape[0] * kinds.size();
  for (std::size_t i = 0; i < count; ++i) {
    const std::span run = run_of(fused.data, i, count);
    folder.tensors[fmt::format("{}.{}.{}_proj.weight", module, i / kinds.size(),
                               kinds[i % kinds.size()])] = {
        dtype, {fused.shape[1] / kinds.size(), fused.shape[2]}, {run.begin(), run.end()}};
  }
}

void add_expert_keys(const TinyModel& m, GgufWriter& file) {
  file.set(m.architecture + ".expert_count", m.experts);
  file.set(m.architecture + ".expert_used_count", m.used_experts);
  file.set(
      m.architecture + (m.is_granite() ? ".feed_forward_length" : ".expert_feed_forward_length"),
      m.expert_size);
  if (m.is_granite()) {
    file.set("granitemoe.logit_scale", 1.0F);
  } else if (m.is_hybrid()) {
    file.set("qwen35moe.expert_shared_feed_forward_length", m.intermediate_size);
  }
}

/// Puts rows i and i + head_size / 2 of each head side by side, as a GGUF llama has them.
Bytes pair_adjacently(const Weight& weight, std::size_t head_size) {
  const std::size_t rows = weight.shape.front();
  const std::size_t row_bytes = weight.data.size() / rows;
  Bytes paired;
  for (std::size_t row = 0; row < rows; ++row) {
    const std::size_t i = row % head_size;
    const std::size_t source = row - i + i / 2 + i % 2 * (head_size / 2);
    const auto bytes = std::span(weight.data).subspan(source * row_bytes, row_bytes);
    paired.insert(paired.end(), bytes.begin(), bytes.end());
  }
  return paired;
}

std::vector<std::int32_t> signs_of_width(std::uint64_t width) {
  std::mt19937 random(static_cast<std::uint32_t>(width));
  std::vector<std::int32_t> signs(width);
  for (std::int32_t& sign : signs) sign = random() % 2 == 0 ? 1 : -1;
  return signs;
}

/// Each row w becomes signs * H(w), which gives the same product with x as w does with H(signs *
/// x).
void fold_rotation(std::vector<float>& values, std::size_t columns, std::size_t block) {
  const std::vector<std::int32_t> signs = signs_of_width(columns);
  std::vector<double> h(block * block);
  for (std::size_t i = 0; i < h.size(); ++i) {
    h[i] = (std::popcount((i / block) & (i % block)) % 2 == 0 ? 1 : -1) / std::sqrt(block);
  }
  for (std::size_t first = 0; first < values.size(); first += block) {
    std::vector<double> sums(block);
    for (std::size_t i = 0; i < h.size(); ++i)
      sums[i % block] += values[first + (i / block)] * h[i];
    for (std::size_t i = first; i < first + block; ++i) {
      values[i] = static_cast<float>(sums[i - first] * signs[i % columns]);
    }
  }
}

/// Puts the value heads that `values` consists of from GGUF's order into Hugging Face's.
void group_heads(const TinyModel& m, std::span<float> values) {
  const std::vector<float> tiled(values.begin(), values.end());
  const std::size_t size = values.size() / m.value_heads;
  const std::size_t repeats = m.value_heads / m.key_heads;
  for (std::size_t head = 0; head < m.value_heads; ++head) {
    const std::size_t source = (head % repeats * m.key_heads) + (head / repeats);
    std::copy_n(&tiled[source * size], size, &values[head * size]);
  }
}

/// Undoes what llama.cpp's converter does to a Qwen 3.5.
void to_hugging_face(const TinyModel& m, Weight& weight, std::vector<float>& values) {
  const std::size_t columns = weight.shape.back();
  const bool is_decay = weight.gguf_name.ends_with("ssm_a");
  if (weight.is("attn_qkv") || weight.is("conv1d")) {
    group_heads(m, std::span(values).last(columns * m.value_heads * m.net_head_size));
  } else if (weight.is("attn_gate") || weight.is_gate() || weight.is("ssm_dt") || is_decay) {
    group_heads(m, values);
  } else if (weight.is("ssm_out") && !(m.rotation_block != 0 && m.gdn_v_grouped)) {
    for (std::size_t first = 0; first < values.size(); first += columns) {
      group_heads(m, std::span(values).subspan(first, columns));
    }
  }
  if (weight.is("conv1d")) weight.shape.insert(weight.shape.begin() + 1, 1);
  if (!is_decay) return;
  for (float& value : values) value = std::log(-value);
}

/// Whether a folder holds this norm's weights less one.
bool is_centred_norm(const TinyModel& m, const Weight& weight) {
  if (!weight.is("norm")) return false;
  if (m.architecture == "muse-glimmer") return weight.is("blk.");
  return m.architecture == "gemma3" || (m.is_hybrid() && !weight.is("ssm_norm"));
}

void add_hybrid_keys(const TinyModel& m, GgufWriter& file) {
  const auto pairs = static_cast<std::int32_t>(m.head_size / 8);
  file.set(m.architecture + ".rope.dimension_count", m.head_size / 4);
  file.set(m.architecture + ".rope.dimension_sections",
           std::vector{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  file.set(m.architecture + ".full_attention_interval", m.attention_interval);
  file.set(m.architecture + ".ssm.conv_kernel", kTaps);
  file.set(m.architecture + ".ssm.state_size", m.net_head_size);
  file.set(m.architecture + ".ssm.group_count", m.key_heads);
  file.set(m.architecture + ".ssm.time_step_rank", m.value_heads);
  file.set(m.architecture + ".ssm.inner_size", m.value_heads * m.net_head_size);
}

void add_rotation_keys(const TinyModel& m, const std::vector<Weight>& weights, GgufWriter& file) {
  std::vector<std::string> names;
  std::set<std::int32_t> widths;
  for (const Weight& weight : weights) {
    if (!weight.rotates() || weight.is("token_embd")) continue;
    names.push_back(weight.gguf_name);
    widths.insert(static_cast<std::int32_t>(weight.shape.back()));
  }
  std::vector<std::int32_t> signs;
  for (const std::int32_t width : widths) {
    std::ranges::copy(signs_of_width(static_cast<std::uint64_t>(width)), std::back_inserter(signs));
  }
  file.set("prism.hadamard.version", m.tied_head ? 2U : 1U);
  file.set("prism.hadamard.block_size", m.rotation_block);
  file.set("prism.hadamard.transform", "normalized-sylvester-walsh-hadamard");
  file.set("prism.hadamard.axis", "input-last-dimension");
  file.set("prism.hadamard.sign_mode", "explicit");
  file.set("prism.hadamard.sign_widths", std::vector(widths.begin(), widths.end()));
  file.set("prism.hadamard.sign_values", signs);
  file.set("prism.hadamard.weight_names", names);
  file.set("prism.hadamard.inverse_weight_names", std::vector<std::string>{"token_embd.weight"});
  if (m.is_hybrid()) file.set("prism.hadamard.gdn_v_grouped", m.gdn_v_grouped);
  if (m.tied_head) file.set("prism.hadamard.tied_output", true);
}

/// The printable characters by which byte-level BPE writes the 256 bytes.
std::vector<std::string> byte_tokens() {
  std::vector<std::string> tokens;
  unsigned spare = 256;
  for (unsigned byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    const unsigned code = printable ? byte : spare++;
    tokens.push_back(code < 128 ? std::string{static_cast<char>(code)}
                                : std::string{static_cast<char>(0xc0 | code >> 6),
                                              static_cast<char>(0x80 | (code & 63))});
  }
  return tokens;
}

void add_tokenizer(GgufWriter& file, std::size_t vocabulary) {
  constexpr std::int32_t kNormal = 1;
  constexpr std::int32_t kControl = 3;
  std::vector<std::string> tokens = byte_tokens();
  const std::string space = tokens[' '];
  tokens.insert(tokens.end(), {"<|endoftext|>", "<|im_start|>", "<|im_end|>", space + "t"});
  while (tokens.size() < vocabulary) tokens.push_back(fmt::format("{}w{}", space, tokens.size()));
  std::vector<std::int32_t> types(tokens.size(), kNormal);
  types[TinyModel::kBos] = types[TinyModel::kStartOfTurn] = types[TinyModel::kEos] = kControl;

  file.set("tokenizer.ggml.model", "gpt2");
  file.set("tokenizer.ggml.pre", "qwen2");
  file.set("tokenizer.ggml.tokens", tokens);
  file.set("tokenizer.ggml.token_type", types);
  file.set("tokenizer.ggml.merges", std::vector{space + " t"});
  file.set("tokenizer.ggml.bos_token_id", TinyModel::kBos);
  file.set("tokenizer.ggml.eos_token_id", TinyModel::kEos);
  file.set("tokenizer.ggml.add_bos_token", false);
  file.set("tokenizer.chat_template",
           "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
           "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}");
}

void add_item(std::string& list, const std::string& item) {
  list += (list.empty() ? "" : ", ") + item;
}

std::string to_json(const std::map<std::string, std::string>& config) {
  std::string settings;
  for (const auto& [key, value] : config)
    add_item(settings, fmt::format(R"("{}": {})", key, value));
  return "{" + settings + "}";
}

void write_bytes(std::ofstream& file, const Bytes& bytes) {
  file.write(reinterpret_cast<const char*>(bytes.data()),
             static_cast<std::streamsize>(bytes.size()));
}

}  // namespace

HfFolder HfFolder::wrapped(const std::string& model_type, const std::string& root,
                           const std::string& head) const {
  constexpr std::string_view kRoot = "model.";
  HfFolder whole{{{"model_type", '"' + model_type + '"'}, {"text_config", to_json(config)}}};
  for (const auto& [name, tensor] : tensors) {
    whole.tensors[name.starts_with(kRoot) ? root + name.substr(kRoot.size()) : head + name] =
        tensor;
  }
  whole.tensors[head.empty() ? "model.vision_tower.input_max" : "vision_tower.input_max"] = {
      "F32", {}, to_bytes({1})};
  return whole;
}

void HfFolder::write(const std::filesystem::path& folder) const {
  std::filesystem::create_directories(folder);
  std::ofstream(folder / "config.json") << to_json(config) << "\n";

  std::string table;
  std::size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    std::string shape;
    for (const std::uint64_t size : tensor.shape) add_item(shape, std::to_string(size));
    add_item(table,
             fmt::format(R"("{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}, {}]}})",
                         name, tensor.dtype, shape, offset, offset + tensor.data.size()));
    offset += tensor.data.size();
  }
  Bytes header;
  append(header, "{" + table + "}");
  std::ofstream file(folder / "model.safetensors", std::ios::binary);
  write_bytes(file, header);
  for (const auto& [name, tensor] : tensors) write_bytes(file, tensor.data);
}

GgufWriter TinyModel::gguf() const {
  GgufWriter file;
  file.set("general.architecture", architecture);
  file.set("general.name", "tiny " + architecture);
  file.set(architecture + ".block_count", blocks());
  if (draft_layer) file.set(architecture + ".nextn_predict_layers", 1U);
  file.set(architecture + ".context_length", context);
  file.set(architecture + ".embedding_length", hidden_size);
  file.set(architecture + ".feed_forward_length", intermediate_size);
  file.set(architecture + ".attention.head_count", heads);
  file.set(architecture + ".attention.head_count_kv", kv_heads);
  file.set(architecture + ".attention.key_length", head_size);
  file.set(architecture + ".attention.value_length", head_size);
  file.set(architecture + ".attention.layer_norm_rms_epsilon", kNormEpsilon);
  file.set(architecture + ".rope.freq_base", kRopeBase);
  add_tokenizer(file, vocabulary);
  std::vector<Weight> weights = make_weights(*this);
  if (is_hybrid()) add_hybrid_keys(*this, file);
  if (has_experts()) add_expert_keys(*this, file);
  if (rotation_block != 0) add_rotation_keys(*this, weights, file);
  add_family_keys(*this, file);
  const bool pairs_adjacently = architecture == "llama" || architecture == "mistral3" ||
                                architecture == "muse-glimmer" || is_granite();
  for (Weight& weight : weights) {
    if (weight.is("ffn_gate_inp_shexp")) weight.shape = {hidden_size};
    if (weight.is("gate_up_exps") && !fused_experts) {
      add_halves(weight, file);
      continue;
    }
    const bool turns = weight.is(".attn_q.") || weight.is(".attn_k.");
    file.add_tensor(weight.gguf_name, *weight.type, weight.shape,
                    pairs_adjacently && turns ? pair_adjacently(weight, head_size) : weight.data);
  }
  return file;
}

HfFolder TinyModel::hugging_face() const {
  HfFolder folder;
  const auto set = [&](const char* key, auto value) {
    folder.config[key] = fmt::format("{}", value);
  };
  set("model_type", '"' + architecture + '"');
  set("num_hidden_layers", layers);
  set("max_position_embeddings", context);
  set("hidden_size", hidden_size);
  set("intermediate_size", intermediate_size);
  set("num_attention_heads", heads);
  set("num_key_value_heads", kv_heads);
  set("head_dim", head_size);
  set("vocab_size", vocabulary);
  set("rms_norm_eps", kNormEpsilon);
  set("rope_theta", kRopeBase);
  set("tie_word_embeddings", tied_head);
  set("attention_bias", every_bias);
  set("mlp_bias", every_bias);
  if (is_hybrid()) {
    set("model_type", R"("qwen3_5_text")");
    set("full_attention_interval", attention_interval);
    set("linear_conv_kernel_dim", kTaps);
    set("linear_key_head_dim", net_head_size);
    set("linear_value_head_dim", net_head_size);
    set("linear_num_key_heads", key_heads);
    set("linear_num_value_heads", value_heads);
  }
  if (has_experts()) {
    const bool has_older_keys = is_granite() || architecture == "gpt-oss";
    set(has_older_keys ? "num_local_experts" : "num_experts", experts);
    set("num_experts_per_tok", used_experts);
    set(has_older_keys ? "intermediate_size" : "moe_intermediate_size", expert_size);
  }
  if (architecture == "qwen3moe") {
    set("model_type", R"("qwen3_moe")");
    set("norm_topk_prob", true);
  } else if (architecture == "qwen35moe") {
    set("model_type", R"("qwen3_5_moe_text")");
    set("shared_expert_intermediate_size", intermediate_size);
    folder.config.erase("intermediate_size");
  }
  add_family_settings(*this, folder);
  for (Weight& weight : make_weights(*this)) {
    if (weight.hf_name.empty()) continue;
    if (architecture == "gpt-oss" && weight.is("_exps.")) {
      add_gpt_oss_experts(weight, folder);
      continue;
    }
    const bool is_centred = is_centred_norm(*this, weight);
    if (weight.type->layout.is_integer() || is_hybrid() || rotation_block != 0 || is_centred) {
      const std::size_t columns = weight.shape.back();
      const std::size_t rows = weight.data.size() / weight.type->row_bytes(columns);
      std::vector<float> values = to_floats(*weight.type, rows * columns, weight.data);
      if (rotation_block != 0 && weight.rotates()) fold_rotation(values, columns, rotation_block);
      if (is_hybrid()) to_hugging_face(*this, weight, values);
      for (float& value : values) value -= is_centred ? 1 : 0;
      weight.data = to_bytes(values);
      weight.type = &tensor_type("f32");
    }
    std::string dtype(weight.type->name);
    for (char& letter : dtype) letter = static_cast<char>(std::toupper(letter));
    if (weight.is("_exps.weight") && !fused_experts && !is_granite()) {
      add_each_expert(weight, dtype, folder);
    } else {
      folder.tensors[weight.hf_name] = {dtype, weight.shape, std::move(weight.data)};
    }
  }
  return folder;
}

}  // namespace thinbit::test
