#include "model/importer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "formats/gguf/byte_reader.h"
#include "formats/json_file.h"
#include "formats/safetensors.h"

namespace thinbit {
namespace {

constexpr std::size_t kMaxConfigJsonBytes = std::size_t{16} << 20;

/// Brings the two halves of what RoPE rotates in each head together, pair by pair.
Permutation adjacent_pairs(std::size_t heads, std::size_t head_size, std::size_t dimensions) {
  Permutation rows(heads * head_size);
  std::iota(rows.begin(), rows.end(), 0);
  for (std::size_t head = 0; head < rows.size(); head += head_size) {
    for (std::size_t i = 0; i < dimensions; ++i) {
      rows[head + i] = head + (i / 2) + (i % 2 * dimensions / 2);
    }
  }
  return rows;
}

/// One expert's matrix of a tensor that has `parts` matrices of one shape for each of `count`.
TensorInfo expert_of(const TensorInfo& fused, std::size_t expert, std::size_t count,
                     std::size_t part, std::size_t parts) {
  if (fused.shape.size() != 3 || fused.shape[0] != count || fused.shape[1] % parts != 0) {
    fail("tensor '{}' is [{}], which is the wrong shape for {} experts", fused.name,
         fmt::join(fused.shape, " x "), count);
  }
  const std::size_t size = fused.bytes.size() / count / parts;
  return {fused.name,
          fused.type,
          {fused.shape[1] / parts, fused.shape[2]},
          fused.bytes.subspan(((expert * parts) + part) * size, size),
          fused.file};
}

/// Adds a folder's tensors to a checkpoint, under GGUF's names.
struct Renamer {
  const TensorTable& source;
  Checkpoint& result;
  std::set<std::string> renamed;
  std::shared_ptr<const TensorRule> plain = std::make_shared<TensorRule>();

  void apply(const std::shared_ptr<const TensorRule>& rule, std::string_view hf_prefix,
             std::string_view gguf_prefix) {
    for (const char* suffix : {".bias", ".weight", ""}) {
      const std::string from = fmt::format("{}{}{}", hf_prefix, rule->hf, suffix);
      const std::string to = fmt::format("{}{}{}", gguf_prefix, rule->gguf, suffix);
      // The first rule that finds a tensor wins. If none does, messages name the first.
      result.origins.emplace(to, Checkpoint::Origin{from, rule});
      const TensorInfo* tensor = source.find(from);
      if (tensor == nullptr || result.tensors.find(to) != nullptr) continue;
      result.origins[to] = {from, rule};
      std::vector<std::size_t> shape = tensor->shape;
      if (shape.empty() || shape[0] % rule->parts != 0)
        fail("tensor '{}' has the wrong shape", from);
      shape[0] /= rule->parts;
      const std::size_t size = tensor->bytes.size() / rule->parts;
      result.tensors.add(
          {to, tensor->type, shape, tensor->bytes.subspan(rule->part * size, size), tensor->file});
      renamed.insert(from);
    }
  }
  void apply(TensorRule rule, std::string_view hf_prefix) {
    apply(std::make_shared<const TensorRule>(std::move(rule)), hf_prefix, "");
  }

  /// Gives each expert of a layer a gate, an up and a down matrix.
  void apply(const ExpertSource& experts, std::size_t count, const std::string& hf_prefix,
             std::string_view gguf_prefix) {
    const std::string module = fmt::format("{}{}.", hf_prefix, experts.module);
    for (const std::string_view kind : {"gate", "up", "down"}) {
      const bool is_down = kind == "down";
      const std::string stack = fmt::format("{}ffn_{}_exps.weight", gguf_prefix, kind);
      const std::string_view alias = is_down ? experts.down_alias : experts.gate_up_alias;
      const TensorInfo* fused = source.find(module + (is_down ? "down_proj" : "gate_up_proj"));
      if (fused == nullptr && !alias.empty()) fused = &source.get(hf_prefix + std::string(alias));
      for (std::size_t expert = 0; expert < count; ++expert) {
        TensorInfo matrix =
            fused != nullptr
                ? expert_of(*fused, expert, count, kind == "up" ? 1 : 0, is_down ? 1 : 2)
                : source.get(fmt::format("{}{}.{}_proj.weight", module, expert, kind));
        renamed.insert(matrix.name);
        const std::string from = std::exchange(matrix.name, expert_name(stack, expert));
        result.origins[matrix.name] = {from, plain, stack};
        result.tensors.add(std::move(matrix));
      }
    }
  }

  /// Older checkpoints store RoPE's frequencies, which transformers computes afresh too.
  void refuse_leftovers() const {
    for (const TensorInfo& tensor : source) {
      const std::string& name = tensor.name;
      if (!renamed.contains(name) && !name.ends_with(".rotary_emb.inv_freq") &&
          !name.starts_with("mtp.") && !name.starts_with("model.visual.")) {
        fail("tensor '{:.120}' is not supported: this model has no use for it", name);
      }
    }
  }
};

/// Keys as a reader sees them, with the bytes that they point into.
std::shared_ptr<const Metadata> read_back(const MetadataWriter& writer) {
  const auto both = std::make_shared<std::pair<std::vector<std::byte>, Metadata>>();
  writer.append_entries(both->first);
  ByteReader reader(both->first);
  both->second = Metadata::read(reader, writer.entries.size());
  return {both, &both->second};
}

/// The folder's name, or the repository's for a snapshot in the Hugging Face cache.
std::string model_name(const std::filesystem::path& folder) {
  const std::filesystem::path path = std::filesystem::canonical(folder);
  if (path.parent_path().filename() != "snapshots") return path.filename();
  const std::string repository = path.parent_path().parent_path().filename();
  const std::size_t separator = repository.rfind("--");
  return separator == std::string::npos ? repository : repository.substr(separator + 2);
}

}  // namespace

void Importer::import_experts(const ExpertSource& source) {
  const char* dense = "a dense layer in a mixture of experts";
  if (config.is_on("mlp_only_layers")) config.refuse("mlp_only_layers", dense);
  if (config.number("decoder_sparse_step", 1) != 1) config.refuse("decoder_sparse_step", dense);
  experts = source;
  // transformers takes either name.
  expert_count = config.count("num_local_experts", kMaxExperts, 0);
  if (expert_count == 0 || config.has("num_experts")) {
    expert_count = config.count("num_experts", kMaxExperts);
  }
  keys.count("expert_count", expert_count);
  keys.count("expert_used_count",
             config.count("num_experts_per_tok", std::min(expert_count, kMaxUsedExperts)));
  keys.count("expert_feed_forward_length", config.count(source.size_key, kMaxVectorSize));
  if (!config.flag("norm_topk_prob", source.normalized)) keys.set("expert_weights_norm", false);
}

void Importer::import_decoder(std::vector<TensorRule> own_rules, float (*map_norm)(float)) {
  const std::size_t layers = config.count("num_hidden_layers", kMaxLayers);
  keys.count("block_count", layers);
  keys.count("context_length", config.count("max_position_embeddings", kMaxTrainedContext));
  keys.count("embedding_length", config.count("hidden_size", kMaxVectorSize));
  keys.count("feed_forward_length",
             config.count(experts ? experts->size_key : "intermediate_size", kMaxVectorSize));
  keys.number("attention.layer_norm_rms_epsilon", config.positive("rms_norm_eps", 1e-6));
  HeadShape shape{.heads = config.count("num_attention_heads", kMaxHeads),
                  .kv_heads = config.count("num_key_value_heads", kMaxHeads, 0),
                  .size = config.count("head_dim", kMaxHeadSize, 0)};
  // Before the weights are opened, so that a quantised model is not reported as a strange dtype.
  config.refuse_unread();

  const auto file = std::make_shared<const SafetensorsFile>(weights);
  result.storage = file;
  const auto has = [&](const std::string& name) { return file->tensors().find(name) != nullptr; };
  // A model with a vision tower keeps its text model one level down.
  const std::string root =
      has("model.language_model.norm.weight") ? "model.language_model." : "model.";
  const auto in_layer = [&](std::size_t layer, std::string_view name) {
    return fmt::format("{}layers.{}.{}", root, layer, name);
  };
  std::size_t attends = 0;
  while (attends + 1 < layers && !has(in_layer(attends, "self_attn.o_proj.weight"))) ++attends;
  shape.infer(file->tensors(), in_layer(attends, "self_attn.o_proj.weight"),
              in_layer(attends, "self_attn.k_proj.weight"));
  keys.count("attention.head_count", shape.heads);
  keys.count("attention.head_count_kv", shape.kv_heads);
  keys.count("attention.key_length", shape.size);
  keys.count("attention.value_length", shape.size);
  result.folder_rope = read_rope(config, shape.size, architecture.rotary_share);

  const auto pairs = [&](std::size_t heads) {
    if (architecture.gguf_pairing == Rope::Pairing::kHalves) return Permutation{};
    return adjacent_pairs(heads, shape.size, result.folder_rope->dimensions);
  };
  std::vector<std::shared_ptr<const TensorRule>> rules;
  rules.reserve(own_rules.size());
  for (const TensorRule& rule : own_rules) rules.push_back(std::make_shared<TensorRule>(rule));
  for (const TensorRule& usual : {
           TensorRule{"input_layernorm", "attn_norm", map_norm},
           {.hf = "self_attn.q_proj", .gguf = "attn_q", .rows = pairs(shape.heads)},
           {.hf = "self_attn.k_proj", .gguf = "attn_k", .rows = pairs(shape.kv_heads)},
           {"self_attn.v_proj", "attn_v"},
           {"self_attn.o_proj", "attn_output"},
           {"self_attn.q_norm", "attn_q_norm", map_norm},
           {"self_attn.k_norm", "attn_k_norm", map_norm},
           {"post_attention_layernorm", "ffn_norm", map_norm},
           {"mlp.gate_proj", "ffn_gate"},
           {"mlp.up_proj", "ffn_up"},
           {"mlp.down_proj", "ffn_down"},
       }) {
    if (std::ranges::count(own_rules, usual.hf, &TensorRule::hf) > 0) continue;
    rules.push_back(std::make_shared<TensorRule>(usual));
  }

  // A tied matrix is saved under either name. If under both, they may have drifted apart.
  const bool head_is_table =
      ties_head && has("lm_head.weight") && !has(root + "embed_tokens.weight");
  Renamer renamer{file->tensors(), result};
  renamer.apply({head_is_table ? "lm_head" : "embed_tokens", "token_embd"},
                head_is_table ? "" : root);
  for (std::size_t layer = 0; layer < layers; ++layer) {
    const std::string prefix = fmt::format("blk.{}.", layer);
    for (const auto& rule : rules) renamer.apply(rule, in_layer(layer, ""), prefix);
    if (experts) renamer.apply(*experts, expert_count, in_layer(layer, ""), prefix);
  }
  renamer.apply({"norm", "output_norm", map_norm}, root);
  if (!head_is_table) renamer.apply({"lm_head", "output"}, "");
  renamer.refuse_leftovers();
  if (!ties_head) static_cast<void>(result.tensor("output.weight"));
  keys.count("vocab_size", result.tensor("token_embd.weight").rows());
}

Checkpoint import_folder(const std::filesystem::path& folder,
                         const std::filesystem::path& weights) {
  const nlohmann::json document = read_json_file(folder / "config.json", kMaxConfigJsonBytes);
  const HfConfig outer{document};
  const Architecture architecture = find_hf_architecture(outer.text("model_type"));
  const bool is_nested = outer.has("text_config");
  const HfConfig config = is_nested ? outer.object("text_config") : outer;
  if (is_nested) outer.refuse_unread();
  if (std::error_code ignored; std::filesystem::exists(folder / "hadamard_packing.json", ignored)) {
    fail("a Hadamard rotation is supported only in GGUF files (there is a hadamard_packing.json)");
  }

  MetadataWriter metadata;
  metadata.set("general.architecture", architecture.name);
  Importer importer{architecture, config, {architecture.name, metadata}, weights};
  importer.ties_head =
      outer.flag("tie_word_embeddings", false) || config.flag("tie_word_embeddings", false);
  architecture.import != nullptr ? architecture.import(importer) : importer.import_decoder();

  Checkpoint& imported = importer.result;
  Checkpoint checkpoint = read_checkpoint(read_back(metadata), imported.tensors, imported.storage);
  checkpoint.name = model_name(folder);
  checkpoint.origins = std::move(imported.origins);
  checkpoint.folder_rope = imported.folder_rope;
  return checkpoint;
}

}  // namespace thinbit
