#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "formats/gguf/writer.h"
#include "model/checkpoint.h"
#include "model/hf_config.h"

namespace thinbit {

/// Sets the keys of one architecture, in the types that llama.cpp insists on.
struct KeyWriter {
  std::string_view architecture;
  MetadataWriter& metadata;

  template <class T>
  void set(std::string_view key, const T& value) const {
    metadata.set(fmt::format("{}.{}", architecture, key), value);
  }
  void count(std::string_view key, std::size_t value) const {
    set(key, static_cast<std::uint32_t>(value));
  }
  void number(std::string_view key, double value) const { set(key, static_cast<float>(value)); }
};

/// Where a family keeps its routed experts. Tensors' names leave out the layer's prefix.
struct ExpertSource {
  const char* size_key = "moe_intermediate_size";
  bool normalized = true;  ///< the default of norm_topk_prob
  /// Has `gate_up_proj` and `down_proj` for all experts, or else `N.gate_proj.weight` and so on.
  std::string_view module = "mlp.experts";
  std::string_view gate_up_alias;  ///< another name for the fused tensor, if the family has one
  std::string_view down_alias;
};

/// Gives a Hugging Face folder GGUF's keys and tensor names, for loading and `convert` alike. A
/// family's `import` reads its own settings into keys, and then calls import_decoder().
struct Importer {
  const Architecture& architecture;
  const HfConfig& config;  ///< the text model's
  KeyWriter keys;
  const std::filesystem::path& weights;
  bool ties_head = false;
  Checkpoint result;  ///< its tensors, storage, origins and RoPE
  std::optional<ExpertSource> experts;
  std::size_t expert_count = 0;

  /// Reads the keys of a mixture of experts, whose matrices import_decoder() then imports too. The
  /// router and a shared expert take ordinary rules.
  void import_experts(const ExpertSource& source);
  /// Imports what all decoders have. `own_rules` add to a layer's usual rules, or replace them.
  /// `map_norm` applies to the usual norms.
  void import_decoder(std::vector<TensorRule> own_rules = {}, float (*map_norm)(float) = nullptr);
};

/// `weights` is `folder` again, or one .safetensors file in it. Reads no tensor.
Checkpoint import_folder(const std::filesystem::path& folder, const std::filesystem::path& weights);

}  // namespace thinbit
