#include "model/gguf_normalizer.h"

#include <algorithm>
#include <utility>

namespace thinbit {

GgufNormalizer::GgufNormalizer(const Metadata& metadata, const Architecture& family)
    : stated{metadata, metadata.get<std::string_view>("general.architecture")},
      architecture_(family.name) {
  const std::string prefix = stated.name("");
  for (const MetadataEntry& entry : metadata.entries()) {
    if (entry.key.starts_with("tokenizer.")) continue;  // megabytes that no step reads
    metadata_.copy(entry);
    if (entry.key.starts_with(prefix)) {
      metadata_.entries.back().key.replace(0, stated.prefix.size(), architecture_);
    }
  }
  // Ollama keeps the YaRN settings under their names in config.json.
  alias_key("rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast");
  alias_key("rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow");
  alias_key("rope.scaling.extrapolation_factor", "rope.scaling.yarn_ext_factor");
}

bool GgufNormalizer::has(std::string_view key) const {
  return std::ranges::count(metadata_.entries, fmt::format("{}.{}", architecture_, key),
                            &MetadataWriter::Entry::key) > 0;
}

void GgufNormalizer::alias_key(std::string_view alias, std::string_view key) {
  if (!stated.has(alias) || has(key)) return;
  metadata_.copy(*stated.metadata.entry(stated.name(alias)));
  metadata_.entries.back().key = fmt::format("{}.{}", architecture_, key);
}

void GgufNormalizer::alias_tensor(std::string_view alias, std::string_view name) {
  tensor_names_[alias] = name;
}

TensorTable GgufNormalizer::renamed(const TensorTable& tensors) const {
  constexpr std::string_view kLayer = "blk.";
  TensorTable result;
  for (TensorInfo tensor : tensors) {
    if (tensor.name.starts_with(kLayer)) {
      const std::size_t start = tensor.name.find('.', kLayer.size()) + 1;
      const auto found = tensor_names_.find(std::string_view(tensor.name).substr(start));
      if (found != tensor_names_.end())
        tensor.name.replace(start, tensor.name.size(), found->second);
    }
    result.add(std::move(tensor));
  }
  return result;
}

Checkpoint read_gguf_checkpoint(std::shared_ptr<const Metadata> metadata,
                                const TensorTable& tensors, std::shared_ptr<const void> storage,
                                bool with_draft_layer) {
  if (!tensors.empty()) {
    const Architecture family =
        find_architecture(metadata->get<std::string_view>("general.architecture"));
    if (family.normalize != nullptr) {
      GgufNormalizer normalizer(*metadata, family);
      family.normalize(normalizer);
      return read_checkpoint(normalizer.metadata(), normalizer.renamed(tensors), std::move(storage),
                             with_draft_layer);
    }
  }
  return read_checkpoint(std::move(metadata), tensors, std::move(storage), with_draft_layer);
}

}  // namespace thinbit
