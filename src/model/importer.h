#pragma once

#include <filesystem>
#include <functional>
#include <string_view>
#include <vector>

#include "model/checkpoint.h"
#include "model/hf_config.h"
#include "model/key_writer.h"
#include "model/tensor_renamer.h"

namespace thinbit {

/// Gives a Hugging Face folder GGUF's keys and tensor names, for loading and `convert` alike. A
/// family's `import` reads its own settings into keys, and then calls import_decoder().
struct Importer {
  const Architecture& architecture;
  nlohmann::json& settings;  ///< the text model's part of config.json
  const HfConfig& config;    ///< reads `settings`
  KeyWriter keys;
  const std::filesystem::path& weights;
  bool ties_head = false;
  Checkpoint result;  ///< its tensors, storage, origins and RoPE
  std::optional<ExpertSource> experts;
  std::size_t expert_count = 0;
  std::vector<TensorRule> model_rules;  ///< for a family's own tensors outside the layers
  /// Imports the tensors of a layer that no rule can describe.
  std::function<void(TensorRenamer&, const LayerPrefixes&)> import_layer;

  /// Supplies the defaults of the family's config class, which config.json may leave out.
  void add_defaults(std::string_view json_object);
  /// Reads the window and the layers that slide, and returns those. Without `layer_types`, the last
  /// of each `period` layers is full.
  std::vector<bool> import_sliding_layers(std::size_t period) const;

  /// Reads the keys of a mixture of experts, whose matrices import_decoder() then imports too. The
  /// router and a shared expert take ordinary rules.
  void import_experts(const ExpertSource& source);
  /// Imports what all decoders have. `own_rules` add to a layer's usual rules, or replace them.
  /// `map_norm` applies to the usual norms.
  void import_decoder(std::vector<TensorRule> own_rules = {}, const ValueMap& map_norm = {});
};

/// For the norms that multiply by 1 + weight.
inline float plus_one(float weight) { return weight + 1; }

/// `weights` is `folder` again, or one .safetensors file in it. Reads no tensor.
Checkpoint import_folder(const std::filesystem::path& folder, const std::filesystem::path& weights);

}  // namespace thinbit
