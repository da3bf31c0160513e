#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "formats/tensor_table.h"
#include "model/hyperparameters.h"

namespace thinbit {

class GgufFile;

/// What a format calls the tensors, without the final ".weight" or ".bias".
struct TensorNames {
  std::string_view embedding;
  std::string_view head_norm;
  std::string_view head;
  std::string_view layers;  ///< the names below follow "<layers>.<number>."
  std::string_view attention_norm;
  std::string_view query;
  std::string_view key;
  std::string_view value;
  std::string_view query_norm;
  std::string_view key_norm;
  std::string_view out;
  std::string_view feed_forward_norm;
  std::string_view gate;
  std::string_view up;
  std::string_view down;

  struct DeltaNet {
    std::string_view qkv;
    std::string_view z;
    std::string_view alpha;
    std::string_view beta;
    std::string_view convolution;
    std::string_view norm;
    std::string_view out;
    std::string_view decay_rates;  ///< a whole name
    std::string_view alpha_bias;   ///< likewise
  } delta_net;

  /// Matrices that a file may hold stacked in one tensor.
  struct Fused {
    std::string_view query_key_value;
    std::string_view qkv_z;
    std::string_view beta_alpha;
  } fused;

  /// What a draft layer has besides the tensors of an attention layer.
  struct Draft {
    std::string_view embedding_norm;
    std::string_view hidden_norm;
    std::string_view join;
    // Without one of these, it takes the model's.
    std::string_view embedding;
    std::string_view head_norm;
    std::string_view head;
  } draft;

  [[nodiscard]] std::string in_layer(std::size_t layer, std::string_view name) const;
};

/// A model's hyperparameters and tensors, whichever format they came in.
struct Checkpoint {
  std::string name;
  Hyperparameters hyperparameters;
  TensorNames names;
  TensorTable tensors;                  ///< all but those known to play no part in the logits
  std::shared_ptr<const void> storage;  ///< keeps their bytes alive
  bool holds_draft_layer = false;       ///< whether its tensors are among them

  /// Takes the vocabulary from the tensors' shapes, and the head size and the number of KV heads
  /// too where they are still 0. The head size is not always width / heads.
  void infer_from_shapes();
};

/// The GGUF tensor that stands for Llama 3's RoPE scaling.
inline constexpr std::string_view kRopeDivisors = "rope_freqs.weight";

TensorNames gguf_tensor_names(const Architecture& architecture);

/// Each refuses, by name, whatever would change the maths and is not supported.
Checkpoint read_gguf_checkpoint(const std::shared_ptr<const GgufFile>& file,
                                bool with_draft_layer = false);
/// `weights` is `folder` again, or one .safetensors file in it.
Checkpoint read_hf_checkpoint(const std::filesystem::path& folder,
                              const std::filesystem::path& weights);

}  // namespace thinbit
