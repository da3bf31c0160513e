#include "support/tiny_model.h"

#include <fmt/core.h>

#include <cctype>
#include <fstream>
#include <utility>

#include "formats/random_weights.h"
#include "formats/tensor_table.h"

namespace thinbit::test {
namespace {

constexpr float kRopeBase = 5000;  // no format's default
constexpr float kNormEpsilon = 1e-4F;

/// A tensor in Hugging Face's row order.
struct Weight {
  std::string gguf_name;
  std::string hf_name;
  const TensorType* type;
  std::vector<std::uint64_t> shape;
  Bytes data;
};

Bytes to_bytes(const std::vector<float>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

std::vector<float> to_floats(const TensorType& type, std::size_t count, const Bytes& data) {
  return TensorInfo{.type = &type, .shape = {count}, .bytes = data}.to_floats();
}

std::vector<Weight> make_weights(const TinyModel& m) {
  std::vector<Weight> weights;
  std::string gguf_prefix;
  std::string hf_prefix;
  const TensorType& f32 = tensor_type("f32");
  const auto next_seed = [&] { return m.seed * 1000 + weights.size(); };

  const auto add_vector = [&](const std::string& gguf, const std::string& hf, std::uint64_t size,
                              float mean) {
    constexpr std::size_t kColumns = 16;  // so that the values spread by 1 / sqrt(16)
    const std::size_t rows = size / kColumns + 1;
    auto values =
        to_floats(f32, rows * kColumns, random_matrix_bytes(f32, rows, kColumns, next_seed()));
    values.resize(size);
    for (float& value : values) value += mean;
    weights.push_back({gguf_prefix + gguf, hf_prefix + hf, &f32, {size}, to_bytes(values)});
  };
  const auto add_norm = [&](const std::string& gguf, const std::string& hf, std::uint64_t size) {
    add_vector(gguf + ".weight", hf + ".weight", size, 1);
  };
  const auto add_matrix = [&](const std::string& gguf, const std::string& hf, std::uint64_t rows,
                              std::uint64_t columns, bool bias) {
    const TensorType& type = tensor_type(m.type);
    weights.push_back({gguf_prefix + gguf + ".weight",
                       hf_prefix + hf + ".weight",
                       &type,
                       {rows, columns},
                       random_matrix_bytes(type, rows, columns, next_seed())});
    if (bias) add_vector(gguf + ".bias", hf + ".bias", rows, 0);
  };

  add_matrix("token_embd", "model.embed_tokens", m.vocabulary, m.width, false);
  add_norm("output_norm", "model.norm", m.width);
  if (!m.tied_head) add_matrix("output", "lm_head", m.vocabulary, m.width, false);
  const std::uint64_t queries = std::uint64_t{m.heads} * m.head_size;
  const std::uint64_t keys = std::uint64_t{m.kv_heads} * m.head_size;
  const bool qkv_bias = m.every_bias || m.architecture == "qwen2";
  for (std::uint32_t layer = 0; layer < m.layers; ++layer) {
    gguf_prefix = fmt::format("blk.{}.", layer);
    hf_prefix = fmt::format("model.layers.{}.", layer);
    add_norm("attn_norm", "input_layernorm", m.width);
    add_matrix("attn_q", "self_attn.q_proj", queries, m.width, qkv_bias);
    add_matrix("attn_k", "self_attn.k_proj", keys, m.width, qkv_bias);
    add_matrix("attn_v", "self_attn.v_proj", keys, m.width, qkv_bias);
    add_matrix("attn_output", "self_attn.o_proj", m.width, queries, m.every_bias);
    if (m.architecture == "qwen3") {
      add_norm("attn_q_norm", "self_attn.q_norm", m.head_size);
      add_norm("attn_k_norm", "self_attn.k_norm", m.head_size);
    }
    add_norm("ffn_norm", "post_attention_layernorm", m.width);
    add_matrix("ffn_gate", "mlp.gate_proj", m.feed_forward, m.width, m.every_bias);
    add_matrix("ffn_up", "mlp.up_proj", m.feed_forward, m.width, m.every_bias);
    add_matrix("ffn_down", "mlp.down_proj", m.width, m.feed_forward, m.every_bias);
  }
  return weights;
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

void write_bytes(std::ofstream& file, const Bytes& bytes) {
  file.write(reinterpret_cast<const char*>(bytes.data()),
             static_cast<std::streamsize>(bytes.size()));
}

}  // namespace

void HfFolder::write(const std::filesystem::path& folder) const {
  std::filesystem::create_directories(folder);
  std::string settings;
  for (const auto& [key, value] : config)
    add_item(settings, fmt::format(R"("{}": {})", key, value));
  std::ofstream(folder / "config.json") << "{" << settings << "}\n";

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
  file.set(architecture + ".block_count", layers);
  file.set(architecture + ".context_length", context);
  file.set(architecture + ".embedding_length", width);
  file.set(architecture + ".feed_forward_length", feed_forward);
  file.set(architecture + ".attention.head_count", heads);
  file.set(architecture + ".attention.head_count_kv", kv_heads);
  file.set(architecture + ".attention.key_length", head_size);
  file.set(architecture + ".attention.value_length", head_size);
  file.set(architecture + ".attention.layer_norm_rms_epsilon", kNormEpsilon);
  file.set(architecture + ".rope.freq_base", kRopeBase);
  add_tokenizer(file, vocabulary);
  for (const Weight& weight : make_weights(*this)) {
    const bool turns = weight.gguf_name.find(".attn_q.") != std::string::npos ||
                       weight.gguf_name.find(".attn_k.") != std::string::npos;
    file.add_tensor(
        weight.gguf_name, *weight.type, weight.shape,
        architecture == "llama" && turns ? pair_adjacently(weight, head_size) : weight.data);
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
  set("hidden_size", width);
  set("intermediate_size", feed_forward);
  set("num_attention_heads", heads);
  set("num_key_value_heads", kv_heads);
  set("head_dim", head_size);
  set("vocab_size", vocabulary);
  set("rms_norm_eps", kNormEpsilon);
  set("rope_theta", kRopeBase);
  set("tie_word_embeddings", tied_head);
  set("attention_bias", every_bias);
  set("mlp_bias", every_bias);
  for (Weight& weight : make_weights(*this)) {
    if (weight.type->layout.is_integer()) {
      weight.data =
          to_bytes(to_floats(*weight.type, weight.shape[0] * weight.shape[1], weight.data));
      weight.type = &tensor_type("f32");
    }
    std::string dtype(weight.type->name);
    for (char& letter : dtype) letter = static_cast<char>(std::toupper(letter));
    folder.tensors[weight.hf_name] = {dtype, weight.shape, std::move(weight.data)};
  }
  return folder;
}

}  // namespace thinbit::test
