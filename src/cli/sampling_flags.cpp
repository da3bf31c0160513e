#include "cli/sampling_flags.h"

#include <fmt/core.h>

#include <limits>
#include <random>

#include "engine/engine.h"

namespace thinbit::cli {

void SamplingFlags::declare(Flags& flags) {
  static constexpr std::int64_t kMaxInt = std::numeric_limits<std::int32_t>::max();
  static constexpr std::int64_t kWholeContext = kMaxContext;
  Sampling& s = sampling_;
  // Checked as each is read, so that a slip is named by its flag and does not wait for the model.
  const auto add_real = [&](const char* name, float& target, std::string_view help) {
    flags.push_back({name, "X", fmt::format("{} (default {})", help, target),
                     [&s, &target](std::string_view text) {
                       target = parse_real(text);
                       check_sampling(s);
                     }});
  };
  add_real("--temp", s.temperature, "Temperature; 0 is greedy");
  flags.push_back({"--top-k", "N", fmt::format("Keep the N best; 0 for all (default {})", s.top_k),
                   [&s](std::string_view text) {
                     s.top_k = static_cast<std::int32_t>(parse_integer(text, {0, kMaxInt}));
                   }});
  add_real("--top-p", s.top_p, "Keep the best with this total probability");
  add_real("--min-p", s.min_p, "Keep those at least X times as likely as the best");
  add_real("--repeat-penalty", s.repeat_penalty, "Divide recent tokens' logits by X");
  add_real("--presence-penalty", s.presence_penalty, "Subtract X from them");
  add_real("--frequency-penalty", s.frequency_penalty, "Subtract X for each occurrence");
  flags.push_back({"--repeat-last-n", "N",
                   fmt::format("Tokens that are recent; -1 for all (default {})", s.penalty_window),
                   [&s](std::string_view text) {
                     const std::int64_t count = parse_integer(text, {-1, kWholeContext});
                     s.penalty_window =
                         static_cast<std::int32_t>(count < 0 ? kWholeContext : count);
                   }});
  flags.push_back({"-s,--seed", "N", "Seed (default -1: random)", [this](std::string_view text) {
                     seed_ = parse_integer(text, {-1, std::numeric_limits<std::int64_t>::max()});
                   }});
}

Sampling SamplingFlags::sampling() const {
  Sampling sampling = sampling_;
  if (sampling.temperature > 0) {
    sampling.seed = seed_ < 0 ? std::random_device()() : static_cast<std::uint64_t>(seed_);
  }
  return sampling;
}

}  // namespace thinbit::cli
