#include "engine/request.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "base/error.h"

namespace thinbit {
namespace {

// Far above any use, and low enough that a penalty cannot make a logit infinite.
constexpr float kMaxPenalty = 1000;

void require(std::string_view name, float value, float least, float most) {
  const bool in_range = value >= least && value <= most;  // false for NaN
  if (!in_range) fail("{} must be from {} to {}, not {}", name, least, most, value);
}

}  // namespace

void check_sampling(const Sampling& sampling) {
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0) {
    fail("the temperature must be 0 or more, not {}", sampling.temperature);
  }
  require("top-p", sampling.top_p, 0, 1);
  require("min-p", sampling.min_p, 0, 1);
  require("the repeat penalty", sampling.repeat_penalty, 1 / kMaxPenalty, kMaxPenalty);
  require("the presence penalty", sampling.presence_penalty, -kMaxPenalty, kMaxPenalty);
  require("the frequency penalty", sampling.frequency_penalty, -kMaxPenalty, kMaxPenalty);
  if (sampling.top_k < 0) fail("top-k must be 0 or more, not {}", sampling.top_k);
  if (sampling.penalty_window < 0) {
    fail("the penalty window must be 0 or more, not {}", sampling.penalty_window);
  }
}

void check_prompt(std::span<const TokenId> prompt, std::size_t context, std::size_t vocabulary) {
  if (prompt.empty()) fail("the prompt is empty");
  if (prompt.size() > context) {
    fail("the prompt has {} tokens, but the context holds {}", prompt.size(), context);
  }
  for (const TokenId token : prompt) {
    if (static_cast<std::size_t>(token) >= vocabulary) {
      fail("token {} is outside the vocabulary of {}", token, vocabulary);
    }
  }
}

void check_biases(std::span<const LogitBias> biases, std::size_t vocabulary) {
  if (biases.size() > kMaxLogitBiases) {
    fail("at most {} tokens can have a logit bias, not {}", kMaxLogitBiases, biases.size());
  }
  std::vector<TokenId> tokens;
  for (const auto& [token, bias] : biases) {
    if (static_cast<std::size_t>(token) >= vocabulary) {
      fail("token {} has a logit bias, but is outside the vocabulary of {}", token, vocabulary);
    }
    require("a logit bias", bias, -kMaxBias, kMaxBias);
    tokens.push_back(token);
  }
  std::ranges::sort(tokens);
  if (const auto twice = std::ranges::adjacent_find(tokens); twice != tokens.end()) {
    fail("token {} has two logit biases", *twice);
  }
}

void fail_non_finite() { throw Error(kNonFiniteMessage); }

}  // namespace thinbit
