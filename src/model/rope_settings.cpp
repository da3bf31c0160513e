#include "model/rope_settings.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "model/keys.h"

namespace thinbit {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// What each kind of scaling multiplies one pair's frequency by.
struct Speed {
  const RopeSettings& rope;
  double pair;
  double frequency;

  double operator()(NoScaling /*unused*/) const { return 1; }
  double operator()(const LinearScaling& linear) const { return 1 / linear.factor; }

  double operator()(const YarnScaling& yarn) const {
    const auto dimensions = static_cast<double>(rope.dimensions);
    const auto pair_that_turns = [&](double times) {
      const double wavelength = static_cast<double>(yarn.original_context) / times;
      return dimensions / 2 * std::log(wavelength / kTurn) / std::log(rope.base);
    };
    const double fast = pair_that_turns(yarn.beta_fast);
    const double slow = pair_that_turns(yarn.beta_slow);
    const double first = std::max(yarn.truncate ? std::floor(fast) : fast, 0.0);
    const double last = std::min(yarn.truncate ? std::ceil(slow) : slow, dimensions - 1);
    const double slowed = std::clamp((pair - first) / std::max(last - first, 0.001), 0.0, 1.0);
    return std::lerp(1 / yarn.factor, 1.0, (1 - slowed) * yarn.extrapolation);
  }

  double operator()(const BandScaling& bands) const {
    const double turns = static_cast<double>(bands.original_context) * frequency / kTurn;
    if (turns <= bands.low_frequency_turns) return 1 / bands.factor;
    if (turns >= bands.high_frequency_turns) return 1;
    const double spared = (turns - bands.low_frequency_turns) /
                          (bands.high_frequency_turns - bands.low_frequency_turns);
    return std::lerp(1 / bands.factor, 1.0, spared);
  }
};

struct Description {
  std::string operator()(NoScaling /*unused*/) const { return ""; }
  std::string operator()(const LinearScaling& linear) const {
    return fmt::format(", linear x{:g}", linear.factor);
  }
  std::string operator()(const YarnScaling& yarn) const {
    return fmt::format(", YaRN x{:g} from {} positions", yarn.factor, yarn.original_context);
  }
  std::string operator()(const BandScaling& bands) const {
    return fmt::format(", Llama 3 x{:g} from {} positions", bands.factor, bands.original_context);
  }
};

/// Back ends may compute in float.
bool is_usable(double value) { return value > 0 && std::isfinite(static_cast<float>(value)); }

void read_yarn_keys(const ModelKeys& keys, double factor, RopeSettings& rope) {
  YarnScaling yarn{.factor = factor, .original_context = original_context(keys)};
  yarn.beta_fast = keys.positive("rope.scaling.yarn_beta_fast", yarn.beta_fast);
  yarn.beta_slow = keys.positive("rope.scaling.yarn_beta_slow", yarn.beta_slow);
  yarn.truncate = keys.get<bool>("rope.scaling.yarn_truncate", yarn.truncate);
  // To llama.cpp a negative extrapolation factor is unset, and 0 turns the mscale off as well.
  const double extrapolation = keys.get<double>("rope.scaling.yarn_ext_factor", -1.0);
  yarn.extrapolation = extrapolation < 0 ? 1 : extrapolation;
  const double usual = yarn.extrapolation == 0 ? 1 : yarn_mscale(yarn.factor);

  // The converter fills this key from either attention_factor, which replaces the usual mscale,
  // or attn_factor, which multiplies it. Models use the second to cancel it, which gives them away.
  const double stated = keys.positive("rope.scaling.yarn_attn_factor", usual);
  rope.mscale = std::abs(stated * usual - 1) < 1e-6 ? 1 : stated;
  rope.scaling = yarn;
}

/// As in llama.cpp, a factor or an original context that is 0 counts as absent.
void read_scaling_keys(const ModelKeys& keys, RopeSettings& rope) {
  constexpr std::string_view kType = "rope.scaling.type";
  const auto type = keys.get<std::string_view>(kType, "linear");
  if (type == "yarn" || type == "linear") {
    const std::string_view key =
        keys.has("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
    const double factor = keys.get<double>(key, 0.0) == 0 ? 1 : keys.positive(key);
    if (type == "yarn") {
      read_yarn_keys(keys, factor, rope);
    } else if (factor != 1) {
      rope.scaling = LinearScaling{factor};
    }
  } else if (type != "none") {
    keys.refuse(kType, "this kind of RoPE scaling");
  }
  rope.mscale *= keys.positive("rope.scaling.attn_factor", 1);
}

}  // namespace

std::size_t original_context(const ModelKeys& keys) {
  constexpr std::string_view kOriginal = "rope.scaling.original_context_length";
  const bool is_stated = keys.get<double>(kOriginal, 0.0) != 0;
  return keys.count(is_stated ? kOriginal : "context_length", kMaxTrainedContext);
}

// A key that is absent has llama.cpp's default, which the writers of files count on.
RopeSettings read_rope(const ModelKeys& keys, std::size_t head_size) {
  RopeSettings rope{.dimensions = keys.count("rope.dimension_count", head_size, head_size),
                    .base = keys.positive("rope.freq_base", kDefaultRopeBase)};
  // Text has the same position in the first three sections, so they make plain RoPE.
  const auto sections = keys.array<std::int64_t>("rope.dimension_sections");
  if (sections.size() > 3 && sections[3] != 0) {
    keys.refuse("rope.dimension_sections", "a fourth section of RoPE");
  }
  read_scaling_keys(keys, rope);
  return rope;
}

double yarn_mscale(double factor, double weight) {
  return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor);
}

Rope make_rope(const RopeSettings& settings) {
  if (!is_usable(settings.mscale)) fail("RoPE cannot have a magnitude of {}", settings.mscale);
  Rope rope{.pairing = settings.pairing, .mscale = static_cast<float>(settings.mscale)};
  for (std::size_t i = 0; i < settings.dimensions / 2; ++i) {
    if (!settings.divisors.empty() && settings.divisors.at(i) >= kStillPair) {
      rope.frequencies.push_back(0);  // a sine near 1e-36 would make denormal products
      continue;
    }
    const auto pair = static_cast<double>(i);
    double frequency =
        std::pow(settings.base, -2 * pair / static_cast<double>(settings.dimensions));
    frequency *= std::visit(Speed{settings, pair, frequency}, settings.scaling);
    if (!settings.divisors.empty()) frequency /= settings.divisors.at(i);
    if (!is_usable(frequency)) fail("RoPE scaling gives pair {} a frequency of {}", i, frequency);
    rope.frequencies.push_back(frequency);
  }
  return rope;
}

std::string describe(const RopeSettings& settings) {
  std::string text = fmt::format("base {:.10g}, {} dimensions{}", settings.base,
                                 settings.dimensions, std::visit(Description{}, settings.scaling));
  if (const auto still = std::ranges::count(settings.divisors, kStillPair); still > 0) {
    text += fmt::format(", of which {} turn", 2 * (std::ssize(settings.divisors) - still));
  } else if (!settings.divisors.empty()) {
    text += fmt::format(", Llama 3 x{:g}", std::ranges::max(settings.divisors));
  }
  if (settings.mscale != 1) text += fmt::format(", magnitude {:.4g}", settings.mscale);
  return text;
}

}  // namespace thinbit
