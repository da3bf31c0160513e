#include "model/rope_settings.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"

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

  double operator()(const Llama3Scaling& llama) const {
    const double turns = static_cast<double>(llama.original_context) * frequency / kTurn;
    if (turns <= llama.low_frequency_turns) return 1 / llama.factor;
    if (turns >= llama.high_frequency_turns) return 1;
    const double spared = (turns - llama.low_frequency_turns) /
                          (llama.high_frequency_turns - llama.low_frequency_turns);
    return std::lerp(1 / llama.factor, 1.0, spared);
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
  std::string operator()(const Llama3Scaling& llama) const {
    return fmt::format(", Llama 3 x{:g} from {} positions", llama.factor, llama.original_context);
  }
};

/// Back ends may compute in float.
bool is_usable(double value) { return value > 0 && std::isfinite(static_cast<float>(value)); }

}  // namespace

double yarn_magnitude(double factor, double weight) {
  return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor);
}

Rope make_rope(const RopeSettings& settings) {
  if (!is_usable(settings.magnitude))
    fail("RoPE cannot have a magnitude of {}", settings.magnitude);
  Rope rope{.pairing = settings.pairing, .magnitude = static_cast<float>(settings.magnitude)};
  for (std::size_t i = 0; i < settings.dimensions / 2; ++i) {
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
  if (!settings.divisors.empty()) {
    text += fmt::format(", Llama 3 x{:g}", std::ranges::max(settings.divisors));
  }
  if (settings.magnitude != 1) text += fmt::format(", magnitude {:.4g}", settings.magnitude);
  return text;
}

}  // namespace thinbit
