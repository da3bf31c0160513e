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

struct AttentionOptions {
  bool needs_qkv_bias = false;
  bool qk_norm = false;
  Attention::Gates gates = Attention::Gates::kNone;
  std::optional<float> scale;
};

Value self_attention(const Layer& layer, Value x, const AttentionOptions& options = {});
Value gated_delta_net(const Layer& layer, Value x);
Value gated_mlp(const Layer& layer, Value x, std::string_view norm = "ffn_norm");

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
