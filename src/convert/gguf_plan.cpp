// Converts a GGUF file: only the types of its tensors change.

#include "base/error.h"
#include "convert/plan.h"
#include "formats/gguf/gguf.h"
#include "model/model_file.h"

namespace thinbit::convert {
namespace {

/// Leaves out the keys about the old file's layout. Returns whether it renamed "llm." keys.
bool copy_metadata(const Metadata& metadata, Plan& plan) {
  const auto architecture = metadata.find<std::string_view>("general.architecture").value_or("llm");
  const bool has_own_keys = metadata.contains(fmt::format("{}.block_count", architecture));
  for (const MetadataEntry& entry : metadata.entries()) {
    if (entry.key.starts_with("split.") || entry.key == "oxibonsai.quant_format") continue;
    plan.metadata.copy(entry);
    // Some files have "llm" in place of the architecture, and no loader reads those keys.
    if (entry.key.starts_with("llm.") && !has_own_keys) {
      plan.metadata.entries.back().key.replace(0, 3, architecture);
    }
  }
  if (metadata.contains("general.alignment"))
    plan.metadata.set("general.alignment", kGgufAlignment);
  if (metadata.contains("prism.hadamard.version")) {
    plan.warnings.emplace_back(
        "the weights have a Hadamard rotation: an engine that ignores the prism.hadamard keys will "
        "load the file and write nonsense");
  }
  return !has_own_keys && metadata.contains("llm.block_count");
}

void plan_quantizing(const ModelFile& source, Plan& plan) {
  // Which tensors are matrices to quantise is known only for a model that could run.
  static_cast<void>(source.summary());
  const Checkpoint checkpoint = source.checkpoint();
  const Architecture& architecture = checkpoint.hyperparameters.architecture;
  for (PlannedTensor& tensor : plan.tensors) {
    if (!tensor.type->layout.is_integer()) {
      if (is_large_matrix(tensor.source, architecture))
        tensor.type = matrix_type(tensor.source, architecture, *plan.type);
    } else if (checkpoint.tensors.find(tensor.name) != nullptr) {
      fail(
          "tensor '{}' is quantised already, to {}, and a second rounding would add to its error; "
          "convert the model's F16, BF16 or safetensors edition",
          tensor.name, tensor.type->name);
    }
  }
}

}  // namespace

void plan_gguf(const ModelFile& source, Plan& plan) {
  const GgufFile& file = *source.gguf();
  plan.storage.push_back(source.gguf());
  plan.inputs.assign(file.paths().begin(), file.paths().end());
  const bool renames = copy_metadata(file.metadata(), plan);
  bool quantizes = true;
  for (const TensorInfo& tensor : file.tensors()) {
    // What the makers of a low-bit model kept in another type, they meant to keep.
    const bool changes = tensor.type->layout.is_low_bit();
    plan.tensors.push_back(
        {.name = tensor.name, .type = changes ? plan.type : tensor.type, .source = tensor});
    if (changes || (renames && tensor.type == plan.type)) quantizes = false;
  }
  if (quantizes) plan_quantizing(source, plan);
}

}  // namespace thinbit::convert
