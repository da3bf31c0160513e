#include "model/keys.h"

#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <utility>

#include "base/error.h"

namespace thinbit {
namespace {

/// A number that changes the maths unless it is 0, which means unset, or `neutral`.
struct MathsKey {
  std::string_view key;
  std::string_view feature;
  double neutral = 0;
};

constexpr std::array kMathsKeys = {
    MathsKey{"expert_count", "a mixture of experts in this architecture"},
    MathsKey{"embedding_scale", "a scaled embedding", 1},
    MathsKey{"residual_scale", "a scaled residual", 1},
    MathsKey{"logit_scale", "scaling the logits", 1},
    MathsKey{"final_logit_softcapping", "capping the logits"},
    MathsKey{"attn_logit_softcapping", "capping attention scores"},
    MathsKey{"attention.scale", "a custom attention scale"},
    MathsKey{"attention.clamp_kqv", "clamping queries, keys and values"},
    MathsKey{"attention.max_alibi_bias", "ALiBi"},
    MathsKey{"attention.temperature_scale", "scaling queries by their position"},
    MathsKey{"attention.shared_kv_layers", "sharing KV caches between layers"},
    MathsKey{"embedding_length_per_layer_input", "an embedding for each layer"},
    MathsKey{"swiglu_clamp", "a clamped SwiGLU"},
    MathsKey{"swiglu_clamp_exp", "a clamped SwiGLU"},
    MathsKey{"swiglu_clamp_shexp", "a clamped SwiGLU"},
    MathsKey{"rope.scaling.alpha", "NTK scaling of RoPE", 1},
    MathsKey{"rope.scaling.yarn_log_multiplier", "DeepSeek's variant of YaRN"},
};

}  // namespace

std::size_t checked_dimension(std::string_view name, std::int64_t value, std::size_t limit) {
  if (value < 1 || std::cmp_greater(value, limit)) {
    fail("{} is {}, but must be between 1 and {}", name, value, limit);
  }
  return static_cast<std::size_t>(value);
}

double checked_positive(std::string_view name, double value) {
  if (value > 0 && value <= std::numeric_limits<float>::max()) return value;
  fail("{} is {}, but must be positive and finite", name, value);
}

std::size_t ModelKeys::count(std::string_view key, std::size_t limit,
                             std::optional<std::size_t> fallback) const {
  if (fallback && !has(key)) return *fallback;
  std::vector<std::int64_t> counts = array<std::int64_t>(key);
  if (counts.empty() || (layer && *layer < counts.size() && counts[*layer] != 0)) {
    return checked_dimension(name(key), get<std::int64_t>(key), limit);
  }
  std::erase(counts, 0);
  if (std::ranges::adjacent_find(counts, std::not_equal_to{}) != counts.end()) {
    fail("{} differs from layer to layer, which is not supported", name(key));
  }
  return checked_dimension(name(key), counts.empty() ? 0 : counts.front(), limit);
}

double ModelKeys::positive(std::string_view key, std::optional<double> fallback) const {
  return fallback && !has(key) ? *fallback : checked_positive(name(key), get<double>(key));
}

void ModelKeys::refuse(std::string_view key, std::string_view feature) const {
  fail("{} is not supported ({} = {})", feature, name(key), metadata.entry(name(key))->summary());
}

void ModelKeys::refuse_unread(std::string_view start) const {
  const auto unread = [&](std::string_view key) {
    return key.starts_with(start) && has(key) && !read->contains(name(key));
  };
  for (const auto& [key, feature, neutral] : kMathsKeys) {
    if (!unread(key)) continue;
    std::vector<double> values = array<double>(key);
    if (values.empty()) values = {get<double>(key)};
    for (const double value : values) {
      if (value != 0 && value != neutral) refuse(key, feature);
    }
  }
  if (const char* key = "attention.rope_pattern";
      unread(key) && std::ranges::count(array<bool>(key), false) > 0) {
    refuse(key, "a layer without RoPE in this architecture");
  }
  if (const char* key = "attention.causal"; unread(key) && !get<bool>(key)) {
    refuse(key, "non-causal attention");
  }
  if (const char* key = "hidden_activation"; unread(key) && get<std::string_view>(key) != "silu") {
    refuse(key, "an activation other than SiLU");
  }
  if (const char* key = "attention.sliding_window"; unread(key)) {
    const auto window = get<std::uint64_t>(key);
    if (window != 0 && window < count("context_length", kMaxTrainedContext)) {
      refuse(key, "sliding-window attention");
    }
  }
}

void ModelKeys::fail_length(std::string_view key) const {
  fail("{} has {} entries, but must have one for each layer", name(key),
       metadata.entry(name(key))->count);
}

}  // namespace thinbit
