#pragma once

#include <cstdint>

#include "base/portable.h"
#include "base/token.h"

namespace thinbit {

/// How a token is chosen, in llama.cpp's order: biases, penalties, a mask, top-k, top-p, min-p,
/// then a draw at the temperature. The three filters look at untempered probabilities and keep
/// every tie at their cut. Plain data, because the GPU holds a copy. The defaults here change
/// nothing and pick greedily.
struct Sampling {
  float temperature = 0;   ///< 0 takes the largest logit, and the lowest id among equals
  std::int32_t top_k = 0;  ///< 0 keeps all
  float top_p = 1;         ///< keeps the fewest best tokens with this share of what top-k left
  float min_p = 0;         ///< keeps tokens at least this many times as likely as the best
  float repeat_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::int32_t penalty_window = 64;  ///< how many of the latest tokens are counted, prompt included
  std::uint64_t seed = 0;
  bool logprobs = false;  ///< whether each token comes with its Logprobs

  friend constexpr bool operator==(const Sampling&, const Sampling&) = default;

  [[nodiscard]] THINBIT_HOST_DEVICE constexpr bool has_penalties() const {
    return penalty_window > 0 &&
           (repeat_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0);
  }

  /// The logit of a token that stands `count` times in the window.
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr float penalize(float logit, int count) const {
    if (count == 0) return logit;
    const float scaled = logit > 0 ? logit / repeat_penalty : logit * repeat_penalty;
    return scaled - presence_penalty - (static_cast<float>(count) * frequency_penalty);
  }

  /// A uniform number strictly between 0 and 1 for one candidate to follow `position`. The draw is
  /// the Gumbel-max trick: the kept token with the largest (logit - best logit) / temperature -
  /// log(-log(uniform)). It needs no order, sum or state, so back ends and batch shapes agree.
  [[nodiscard]] THINBIT_HOST_DEVICE constexpr float uniform(std::int32_t position,
                                                            TokenId token) const {
    const std::uint64_t counter =
        static_cast<std::uint64_t>(position) << 32 | static_cast<std::uint32_t>(token);
    const std::uint64_t random = scramble(scramble(seed) + (counter * 0x9e3779b97f4a7c15ULL));
    return (static_cast<float>(random >> 41) + 0.5F) * 0x1p-23F;
  }

 private:
  /// The output function of SplitMix64.
  THINBIT_HOST_DEVICE static constexpr std::uint64_t scramble(std::uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
    return x ^ x >> 31;
  }
};

/// Added to one token's logit.
struct LogitBias {
  TokenId token;
  float bias;
};

inline constexpr int kMaxLogitBiases = 1024;
inline constexpr int kTopLogprobs = 20;

/// Natural logarithms of probabilities: after biases, penalties and the mask, but before the
/// filters and the temperature.
struct Logprobs {
  struct Entry {
    TokenId token;
    float logprob;
  };

  float chosen;
  std::int32_t count;       ///< below kTopLogprobs only if fewer tokens were allowed
  Entry top[kTopLogprobs];  ///< the likeliest first, and the lowest id among equals
};

/// Sampled in place of a token when a logit is NaN or infinite.
inline constexpr TokenId kNonFiniteLogits = -1;

}  // namespace thinbit
