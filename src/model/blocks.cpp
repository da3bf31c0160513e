#include "model/blocks.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "model/experts.h"

namespace thinbit {
namespace {

Rope rope_of(const Layer& layer, std::size_t head_size) {
  ModelBuilder& b = layer.builder;
  const std::optional<RopeSettings>& imported = b.checkpoint.folder_rope;
  RopeSettings rope = imported ? *imported : read_rope(layer.keys, head_size);
  if (!imported) rope.pairing = b.hyperparameters.architecture.gguf_pairing;
  if (head_size % 2 != 0 || rope.dimensions % 2 != 0) {
    fail("RoPE turns pairs, so it cannot turn {} of a head's {} dimensions", rope.dimensions,
         head_size);
  }
  if (rope.base <= 1) fail("the RoPE base is {}, but must be above 1", rope.base);
  if (b.has(kRopeDivisors)) {
    const TensorInfo& divisors = b.checkpoint.tensor(kRopeDivisors);
    if (divisors.rows() != 1 || divisors.columns() != rope.dimensions / 2) {
      fail("'{}' must hold one value for each of {} pairs", kRopeDivisors, rope.dimensions / 2);
    }
    rope.divisors = b.floats(kRopeDivisors, divisors.shape);
    for (const float divisor : rope.divisors) checked_positive(kRopeDivisors, divisor);
  }
  b.describe("RoPE", describe(rope));
  return make_rope(rope);
}

/// The projection that feeds a layer's attention or delta net.
Projection mixer_input(const Layer& layer, std::string label, Value x,
                       const std::vector<MatrixPart>& parts, bool needs_bias = false) {
  return layer.builder.with_weights(
      {.label = std::move(label), .input = x.id, .norm = layer.norm("attn_norm", x.size)}, x.size,
      parts, needs_bias);
}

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

Value self_attention(const Layer& layer, Value x, const AttentionOptions& options) {
  ModelBuilder& b = layer.builder;
  const ModelKeys& keys = layer.keys;
  HeadShape shape{.heads = keys.count("attention.head_count", kMaxHeads),
                  .kv_heads = keys.count("attention.head_count_kv", kMaxHeads, 0),
                  .size = keys.count("attention.key_length", kMaxHeadSize, 0)};
  shape.infer(b.checkpoint.tensors, layer.name("attn_output.weight"), layer.name("attn_k.weight"));
  const auto [heads, kv_heads, size] = shape;
  if (keys.count("attention.value_length", kMaxHeadSize, size) != size) {
    keys.refuse("attention.value_length",
                fmt::format("a value size other than the key size of {}", size));
  }
  if (heads % kv_heads != 0) {
    fail("{} attention heads cannot share {} KV heads evenly", heads, kv_heads);
  }
  Attention step{.heads = heads, .kv_heads = kv_heads, .head_size = size};
  step.rope = rope_of(layer, size);
  step.gates = options.gates;
  step.scale = options.scale;
  b.describe("attention", fmt::format("{} heads of {}, {} KV heads", heads, size, kv_heads));

  std::vector<MatrixPart> parts{{layer.name("attn_q"), step.first_key()},
                                {layer.name("attn_k"), kv_heads * size},
                                {layer.name("attn_v"), kv_heads * size}};
  if (layer.has("attn_qkv.weight")) parts = {{layer.name("attn_qkv"), step.input_width()}};
  step.input =
      b.append(mixer_input(layer, "qkv", x, parts, options.needs_qkv_bias), step.input_width()).id;
  if (options.qk_norm) {
    step.query_norm = layer.norm("attn_q_norm", size);
    step.key_norm = layer.norm("attn_k_norm", size);
  }
  const Value mixed = b.append(std::move(step), heads * size);
  return b.project({.label = "out"}, mixed, {{layer.name("attn_output"), x.size}});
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

Value gated_mlp(const Layer& layer, Value x, std::string_view norm) {
  ModelBuilder& b = layer.builder;
  b.keys.refuse_unread("expert_");  // which says more than that a tensor is missing
  const std::size_t size = layer.keys.count("feed_forward_length", kMaxVectorSize);
  b.describe("feed-forward", fmt::format("intermediate size {}", size));
  const Value gated = b.project(
      {.label = "gate_up", .norm = layer.norm(norm, x.size), .epilogue = Epilogue::kGated}, x,
      {{layer.name("ffn_gate"), size}, {layer.name("ffn_up"), size}});
  return b.project({.label = "down"}, gated, {{layer.name("ffn_down"), x.size}});
}

Value add_feed_forward(const Layer& layer, Value x, FeedForward kind, std::string_view norm) {
  if (kind == FeedForward::kGatedMlp) return layer.builder.add(x, gated_mlp(layer, x, norm));
  return add_experts(layer, x, norm, kind == FeedForward::kExpertsAndShared);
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
