#include "model/blocks.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "model/experts.h"

namespace thinbit {
namespace {

void swap_halves_of_last_matrix(Projection& projection) {
  const Matrix whole = projection.matrices.back();
  const std::size_t half = whole.rows / 2;
  projection.matrices.back() = whole.slice(half, half);
  projection.matrices.push_back(whole.slice(0, half));
  if (projection.bias.empty()) return;
  const std::span bias = std::span(projection.bias).last(whole.rows);
  std::ranges::swap_ranges(bias.first(half), bias.last(half));
}

Value delta_net_input(const Layer& layer, Value x, const GatedDeltaNet& net) {
  std::vector<MatrixPart> parts{{layer.name("attn_qkv"), net.channels()},
                                {layer.name("attn_gate"), net.output_width()}};
  if (layer.has("attn_qkv_gate.weight")) parts = {{layer.name("attn_qkv_gate"), net.first_alpha()}};
  const std::size_t first_gate = parts.size();
  const bool beta_first = layer.has("ssm_beta_alpha.weight");
  if (beta_first) {
    parts.push_back({layer.name("ssm_beta_alpha"), 2 * net.value_heads});
  } else {
    parts.push_back({layer.name("ssm_alpha"), net.value_heads});
    parts.push_back({layer.name("ssm_beta"), net.value_heads});
  }
  Projection step = mixer_input(layer, "qkvz", x, parts);
  if (step.rotated_matrices > first_gate) {
    fail("a rotated input for '{}.weight' is not supported", parts[first_gate].stem);
  }
  if (beta_first) swap_halves_of_last_matrix(step);
  return layer.builder.append(std::move(step), net.input_width());
}

/// A delta net's sizes and the order of its heads.
GatedDeltaNet read_delta_net(const Layer& layer) {
  const ModelKeys& keys = layer.keys;
  GatedDeltaNet net{.key_heads = keys.count("ssm.group_count", kMaxHeads),
                    .value_heads = keys.count("ssm.time_step_rank", kMaxHeads),
                    .head_size = keys.count("ssm.state_size", kMaxDeltaHeadSize),
                    .kernel_size = keys.count("ssm.conv_kernel", kMaxKernelSize),
                    .l2_epsilon = layer.builder.norm_epsilon};
  if (keys.count("ssm.inner_size", kMaxVectorSize, net.output_width()) != net.output_width()) {
    keys.refuse("ssm.inner_size",
                fmt::format("a delta net whose {} value heads are not of the key size {}",
                            net.value_heads, net.head_size));
  }
  if (net.value_heads % net.key_heads != 0) {
    fail("a delta net's {} value heads cannot share {} key heads evenly", net.value_heads,
         net.key_heads);
  }
  const auto& rotation = layer.builder.hyperparameters.rotation;
  const bool groups = rotation && rotation->groups_value_heads;
  net.groups_output = groups && layer.builder.is_rotated(layer.name("ssm_out"));
  // Only Ollama writes this key.
  if (const char* key = "ssm.v_head_reordered";
      layer.builder.checkpoint.is_folder() || !keys.get<bool>(key, true)) {
    if (groups) keys.refuse(key, "prism.hadamard.gdn_v_grouped on heads that are grouped already");
    net.head_order = GatedDeltaNet::HeadOrder::kGrouped;
  }
  return net;
}

}  // namespace

Projection mixer_input(const Layer& layer, std::string label, Value x,
                       const std::vector<MatrixPart>& parts, bool needs_bias) {
  return layer.builder.with_weights(
      {.label = std::move(label), .input = x.id, .norm = layer.norm("attn_norm", x.size)}, x.size,
      parts, needs_bias);
}

Value gated_delta_net(const Layer& layer, Value x) {
  ModelBuilder& b = layer.builder;
  GatedDeltaNet net = read_delta_net(layer);
  b.describe("delta nets",
             fmt::format("{} value heads of {}, {} key heads, kernel size {}", net.value_heads,
                         net.head_size, net.key_heads, net.kernel_size));
  net.input = delta_net_input(layer, x, net).id;

  // PyTorch's convolutions have a dimension for the one channel that each filter reads.
  const std::string convolution = layer.name("ssm_conv1d.weight");
  std::vector shape{net.channels(), net.kernel_size};
  if (b.checkpoint.tensor(convolution).shape.size() == 3) shape.insert(shape.begin() + 1, 1);
  net.convolution = b.floats(convolution, shape);
  net.decay_rates = b.floats(layer.name("ssm_a"), {net.value_heads});
  for (const float rate : net.decay_rates) {
    if (std::isfinite(rate) && rate <= 0) continue;
    fail("tensor '{}' gives a decay rate of {}, but it must be finite and not positive",
         b.checkpoint.source_name(layer.name("ssm_a")), rate);
  }
  const char* alpha_bias = layer.has("ssm_dt") ? "ssm_dt" : "ssm_dt.bias";  // the first is Ollama's
  net.alpha_bias = b.floats(layer.name(alpha_bias), {net.value_heads});
  net.output_norm = layer.norm("ssm_norm", net.head_size);
  const Value mixed = b.new_value(net.output_width());
  b.append(std::move(net), mixed);
  return b.project({.label = "out"}, mixed, {{layer.name("ssm_out"), x.size}});
}

Value gated_mlp(const Layer& layer, Value x, std::string_view norm, Activation activation) {
  ModelBuilder& b = layer.builder;
  b.keys.refuse_unread("expert_");  // which says more than that a tensor is missing
  const std::size_t size = layer.keys.count("feed_forward_length", kMaxVectorSize);
  b.describe("feed-forward", fmt::format("intermediate size {}", size));
  const Value gated = b.project({.label = "gate_up",
                                 .norm = layer.norm(norm, x.size),
                                 .epilogue = Epilogue::kGated,
                                 .activation = activation},
                                x, {{layer.name("ffn_gate"), size}, {layer.name("ffn_up"), size}});
  return b.project({.label = "down"}, gated, {{layer.name("ffn_down"), x.size}});
}

Value add_feed_forward(const Layer& layer, Value x, FeedForward kind, std::string_view norm) {
  if (kind == FeedForward::kGatedMlp) return layer.builder.add(x, gated_mlp(layer, x, norm));
  return add_experts(layer, x, {.norm = norm, .shared = kind == FeedForward::kExpertsAndShared});
}

Value add_normed(const Layer& layer, Value residual, Value update, RmsNorm norm, float scale) {
  return layer.builder.append(Combine{.label = "post_norm",
                                      .input = update.id,
                                      .size = update.size,
                                      .norm = std::move(norm),
                                      .add = residual.id,
                                      .scale = scale},
                              update.size);
}

void cap_logits(ModelBuilder& b) {
  constexpr std::string_view kKey = "final_logit_softcapping";
  if (b.keys.get<double>(kKey, 0) == 0) return;
  const Value logits{b.model.logits, b.model.vocabulary};
  b.append(Combine{.label = "soft_cap",
                   .input = logits.id,
                   .size = logits.size,
                   .soft_cap = static_cast<float>(b.keys.positive(kKey))},
           logits);
}

void scale_logits(ModelBuilder& b, double factor) {
  auto& head = std::get<Projection>(b.model.head.back());
  for (std::vector<float>* values : {&head.norm->weight, &head.bias}) {
    for (float& value : *values) value = static_cast<float>(value * factor);
  }
}

Value stack_layers(ModelBuilder& b, Value x, const LayerBuilder& build_layer) {
  for (std::size_t i = 0; i < b.hyperparameters.layers; ++i) x = build_layer({b, i}, x);
  return x;
}

void plain_decoder(ModelBuilder& b, Value x, const AttentionOptions& options,
                   FeedForward feed_forward) {
  x = stack_layers(b, x, [&](const Layer& layer, Value residual) {
    residual = b.add(residual, self_attention(layer, residual, options));
    return add_feed_forward(layer, residual, feed_forward);
  });
  b.output_logits(x, b.norm("output_norm", x.size));
}

}  // namespace thinbit
