#pragma once

#include <functional>
#include <optional>
#include <string>

#include "model/builder.h"

// The parts that families share. A block norms its input, and returns an update to the residual.

namespace thinbit {

/// One layer's view of a builder.
struct Layer {
  ModelBuilder& builder;
  std::size_t index = 0;
  ModelKeys keys = builder.keys.in_layer(index);

  [[nodiscard]] std::string name(std::string_view tensor) const {
    return fmt::format("blk.{}.{}", index, tensor);
  }
  [[nodiscard]] bool has(std::string_view tensor) const { return builder.has(name(tensor)); }
  [[nodiscard]] RmsNorm norm(std::string_view stem, std::size_t size) const {
    return builder.norm(name(stem), size);
  }
};

/// Which RoPE a model's sliding layers have.
enum class SlidingRope : std::uint8_t {
  kShared,    ///< that of the full layers
  kUnscaled,  ///< one with a base of its own, and no scaling or divisors
  kOnly,      ///< the model's, and the full layers have none
};

struct AttentionOptions {
  bool needs_qkv_bias = false;
  bool qk_norm = false;
  Attention::Gates gates = Attention::Gates::kNone;
  std::optional<float> scale;
  /// Unless the file lists them, the last of each so many layers is full and the others slide. 0 in
  /// a family without sliding windows.
  std::size_t sliding_period = 0;
  SlidingRope sliding_rope = SlidingRope::kShared;
  /// Applied to the RoPE of a GGUF file, for keys whose meaning depends on the family.
  void (*adjust_rope)(const ModelKeys&, RopeSettings&) = nullptr;
  QueryTemperature temperature;
};

/// The two halves of self_attention(), for a family that changes the step between them.
Attention read_attention(const Layer& layer, const AttentionOptions& options);
Value append_attention(const Layer& layer, Value x, Attention step,
                       const AttentionOptions& options);

Value self_attention(const Layer& layer, Value x, const AttentionOptions& options = {});
Value gated_delta_net(const Layer& layer, Value x);
Value gated_mlp(const Layer& layer, Value x, std::string_view norm = "ffn_norm",
                Activation activation = Activation::kSilu);

/// The projection that feeds a layer's attention or delta net.
Projection mixer_input(const Layer& layer, std::string label, Value x,
                       const std::vector<MatrixPart>& parts, bool needs_bias = false);

/// scale * (residual + norm(update))
Value add_normed(const Layer& layer, Value residual, Value update, RmsNorm norm, float scale = 1);

/// Both follow ModelBuilder::output_logits. The factor is folded into the head, so it comes first.
void scale_logits(ModelBuilder& b, double factor);
void cap_logits(ModelBuilder& b);  ///< if the file states a cap

enum class FeedForward : std::uint8_t { kGatedMlp, kExperts, kExpertsAndShared };

/// Appends a layer's second half, and returns the residual after it.
Value add_feed_forward(const Layer& layer, Value x, FeedForward kind,
                       std::string_view norm = "ffn_norm");

/// Appends one layer, and returns the residual after it.
using LayerBuilder = std::function<Value(const Layer&, Value)>;

/// Appends the model's own layers, after which a file may hold draft layers.
Value stack_layers(ModelBuilder& b, Value x, const LayerBuilder& build_layer);

/// All that follows the embedding `x`, in a model whose layers all have attention.
void plain_decoder(ModelBuilder& b, Value x, const AttentionOptions& options = {},
                   FeedForward feed_forward = FeedForward::kGatedMlp);

/// Adds the draft layer (MTP) to a model that has its logits. `x` is the final residual.
void draft_layer(ModelBuilder& b, Value x, const LayerBuilder& build_layer);

}  // namespace thinbit
