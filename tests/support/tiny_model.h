#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "support/gguf_writer.h"

namespace thinbit::test {

/// A Hugging Face folder before it is written, open to changes.
struct HfFolder {
  struct Tensor {
    std::string dtype;
    std::vector<std::uint64_t> shape;
    Bytes data;
  };

  std::map<std::string, std::string> config;  ///< values are JSON text
  std::map<std::string, Tensor> tensors;

  /// Moves the text model into one of type `model_type` that has a vision tower too. `root` and
  /// `head` replace "model." and precede "lm_head".
  [[nodiscard]] HfFolder wrapped(const std::string& model_type, const std::string& root,
                                 const std::string& head = "") const;

  /// Creates `folder`, with config.json and model.safetensors.
  void write(const std::filesystem::path& folder) const;
};

/// A small model with seeded random weights: TinyModel{.type = "q4_k"}.gguf().write(path).
struct TinyModel {
  /// Ids below 256 are the bytes. The rest of the vocabulary prints as " t", then " w260" and so
  /// on.
  static constexpr std::uint32_t kBos = 256;  ///< <|endoftext|>, which texts do not start with
  static constexpr std::uint32_t kStartOfTurn = 257;  ///< <|im_start|>
  static constexpr std::uint32_t kEos = 258;          ///< <|im_end|>

  std::string architecture = "qwen3";
  std::string type = "q8_0";  ///< of every matrix
  std::uint32_t layers = 2;
  std::uint32_t hidden_size = 256;
  std::uint32_t intermediate_size = 512;
  std::uint32_t heads = 4;
  std::uint32_t kv_heads = 2;
  std::uint32_t head_size = 64;
  std::uint32_t vocabulary = 263;
  std::uint32_t context = 512;
  bool tied_head = false;
  bool every_bias = false;  ///< on all of a layer's projections, whatever the architecture
  std::uint64_t seed = 1;

  // The delta nets of qwen35.
  std::uint32_t attention_interval = 2;
  std::uint32_t key_heads = 2;
  std::uint32_t value_heads = 6;
  std::uint32_t net_head_size = 64;
  std::string gate_type;  ///< of ssm_alpha and ssm_beta, if not `type`
  bool draft_layer = false;

  // The families with sliding windows.
  std::uint32_t window = 16;
  std::uint32_t sliding_period = 2;  ///< the last of each so many layers is full
  float post_norm_scale = 1;         ///< of the norms whose outputs join the residual

  // gemma4, whose full layers have heads of twice head_size.
  bool keys_are_values = false;        ///< in the full layers, which then have one KV head
  std::uint32_t shared_kv_layers = 0;  ///< their MLPs have twice intermediate_size
  std::uint32_t layer_input_size = 0;
  bool mlp_and_experts = false;

  // Mixtures of experts. A shared expert has intermediate_size.
  std::uint32_t experts = 8;
  std::uint32_t used_experts = 5;
  std::uint32_t expert_size = 256;
  /// The deviation of the routers' logits. At 4 the last of five experts weighs next to nothing, so
  /// it does not matter if rounding swaps it for the sixth.
  float router_scale = 4;
  std::string expert_type;     ///< if not `type`. A gpt-oss folder keeps mxfp4 packed
  bool fused_experts = false;  ///< gate and up in one tensor, and in a folder all experts too

  std::uint32_t rotation_block = 0;  ///< of a Hadamard rotation, or 0 for none
  bool gdn_v_grouped = true;

  [[nodiscard]] bool is_hybrid() const { return architecture.starts_with("qwen35"); }
  [[nodiscard]] bool is_gemma() const { return architecture.starts_with("gemma"); }
  [[nodiscard]] bool is_granite() const { return architecture.starts_with("granite"); }
  [[nodiscard]] bool has_clamps() const {
    return architecture == "gpt-oss" || architecture == "maple";
  }
  [[nodiscard]] bool has_experts() const {
    return architecture.ends_with("moe") || has_clamps() || mlp_and_experts;
  }
  [[nodiscard]] bool has_post_norms() const { return is_gemma() || architecture == "muse-glimmer"; }
  [[nodiscard]] bool has_windows() const { return has_post_norms() || has_clamps(); }

  [[nodiscard]] std::uint32_t blocks() const { return layers + (draft_layer ? 1 : 0); }
  [[nodiscard]] bool slides(std::uint32_t layer) const { return (layer + 1) % sliding_period != 0; }
  [[nodiscard]] bool shares_kv(std::uint32_t layer) const {
    return layer < layers && layer + shared_kv_layers >= layers;
  }

  /// With a byte-level tokenizer and a ChatML template.
  [[nodiscard]] GgufWriter gguf() const;

  /// The same weights, as F32 if they are quantised, hybrid or rotated. A rotation is folded into
  /// the matrices. There is no tokenizer.
  [[nodiscard]] HfFolder hugging_face() const;
};

}  // namespace thinbit::test
