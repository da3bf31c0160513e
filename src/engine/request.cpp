#include "engine/request.h"

#include <cmath>
#include <string_view>

#include "base/error.h"

namespace thinbit {
namespace {

void require(bool in_range, std::string_view name, float value, std::string_view range) {
  if (!in_range || !std::isfinite(value)) fail("{} must be {}, not {}", name, range, value);
}

}  // namespace

void check_sampling(const Sampling& sampling) {
  const auto is_share = [](float value) { return value >= 0 && value <= 1; };
  require(sampling.temperature >= 0, "the temperature", sampling.temperature, "0 or more");
  require(is_share(sampling.top_p), "top-p", sampling.top_p, "from 0 to 1");
  require(is_share(sampling.min_p), "min-p", sampling.min_p, "from 0 to 1");
  require(sampling.repeat_penalty > 0, "the repeat penalty", sampling.repeat_penalty, "above 0");
  require(true, "the presence penalty", sampling.presence_penalty, "finite");
  require(true, "the frequency penalty", sampling.frequency_penalty, "finite");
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

void fail_non_finite() {
  fail(
      "the model computed a logit that is NaN or infinite: its weights may be damaged "
      "(`thinbit doctor` checks the device)");
}

}  // namespace thinbit
