#include <cstdint>
#include <string_view>
#include <variant>

#include "base/error.h"
#include "convert/keys.h"

namespace thinbit::convert {
namespace {

/// Sets the keys of one architecture, in the types that llama.cpp insists on.
struct ModelKeys {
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

/// Returns whether llama.cpp obeys all of it.
bool add_yarn(const YarnScaling& yarn, double magnitude, const ModelKeys& keys) {
  keys.set("rope.scaling.type", "yarn");
  keys.number("rope.scaling.factor", yarn.factor);
  keys.count("rope.scaling.original_context_length", yarn.original_context);
  const double usual = yarn.extrapolation == 0 ? 1 : yarn_magnitude(yarn.factor);
  if (magnitude != usual) keys.number("rope.scaling.attn_factor", magnitude / usual);

  const YarnScaling plain;
  if (yarn.beta_fast == plain.beta_fast && yarn.beta_slow == plain.beta_slow &&
      yarn.extrapolation == plain.extrapolation && yarn.truncate == plain.truncate) {
    return true;
  }
  if (yarn.extrapolation < 0) fail("GGUF cannot hold a negative 'extrapolation_factor'");
  keys.number("rope.scaling.yarn_beta_fast", yarn.beta_fast);
  keys.number("rope.scaling.yarn_beta_slow", yarn.beta_slow);
  keys.number("rope.scaling.yarn_ext_factor", yarn.extrapolation);
  keys.set("rope.scaling.yarn_truncate", yarn.truncate);
  return false;
}

/// Likewise.
bool add_scaling(const RopeSettings& rope, const ModelKeys& keys) {
  if (const auto* yarn = std::get_if<YarnScaling>(&rope.scaling)) {
    return add_yarn(*yarn, rope.magnitude, keys);
  }
  if (const auto* linear = std::get_if<LinearScaling>(&rope.scaling)) {
    keys.set("rope.scaling.type", "linear");
    keys.number("rope.scaling.factor", linear->factor);
  }
  return !std::holds_alternative<Llama3Scaling>(rope.scaling) || keys.architecture == "llama";
}

void add_delta_nets(const Hyperparameters& h, const ModelKeys& keys) {
  const DeltaNetSettings& nets = *h.delta_nets;
  keys.count("ssm.conv_kernel", nets.taps);
  keys.count("ssm.state_size", nets.head_size);
  keys.count("ssm.group_count", nets.key_heads);
  keys.count("ssm.time_step_rank", nets.value_heads);
  keys.count("ssm.inner_size", nets.value_heads * nets.head_size);

  DeltaNetSettings usual;
  usual.interleave(h.layers, kDefaultAttentionInterval);
  keys.count("full_attention_interval", kDefaultAttentionInterval);
  if (nets.layers != usual.layers) keys.set("attention.recurrent_layers", nets.layers);

  // The pairs that turn with an image's time, height and width. Text moves along all three.
  const auto pairs = static_cast<std::int32_t>(h.rope.dimensions / 2);
  keys.set("rope.dimension_sections", std::vector{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
}

}  // namespace

void add_model_keys(const Hyperparameters& h, Plan& plan) {
  const ModelKeys keys{h.architecture.name, plan.metadata};
  keys.count("block_count", h.layers);
  keys.count("context_length", h.trained_context);
  keys.count("embedding_length", h.width);
  keys.count("feed_forward_length", h.feed_forward);
  keys.count("vocab_size", h.vocabulary);
  keys.count("attention.head_count", h.heads);
  keys.count("attention.head_count_kv", h.kv_heads);
  keys.count("attention.key_length", h.head_size);
  keys.count("attention.value_length", h.head_size);
  keys.number("attention.layer_norm_rms_epsilon", h.norm_epsilon);
  keys.count("rope.dimension_count", h.rope.dimensions);
  keys.number("rope.freq_base", h.rope.base);
  if (h.delta_nets) add_delta_nets(h, keys);

  const bool turns_as_usual = h.architecture.is_hybrid || h.rope.dimensions == h.head_size;
  if (!add_scaling(h.rope, keys) || !turns_as_usual) {
    plan.warnings.push_back(fmt::format(
        "llama.cpp does not follow all of this model's RoPE settings ({})", describe(h.rope)));
  }
}

std::vector<float> rope_divisors(const RopeSettings& rope) {
  if (!std::holds_alternative<Llama3Scaling>(rope.scaling)) return {};
  const Rope scaled = make_rope(rope);
  const Rope plain = make_rope({.dimensions = rope.dimensions, .base = rope.base});
  std::vector<float> divisors(plain.frequencies.size());
  for (std::size_t i = 0; i < divisors.size(); ++i) {
    divisors[i] = static_cast<float>(plain.frequencies[i] / scaled.frequencies[i]);
  }
  return divisors;
}

}  // namespace thinbit::convert
