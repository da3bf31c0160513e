#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"
#include "model/sampling.h"

namespace thinbit {

inline constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();

using RequestId = std::uint64_t;

/// A prompt to continue.
struct Request {
  std::vector<TokenId> prompt;
  std::size_t max_tokens = kUnlimited;
  Sampling sampling;
  std::vector<TokenId> end_tokens;
  /// How much of the prompt may be taken from a cache that an earlier request left.
  std::size_t max_reuse = kUnlimited;
  /// How many of the prompt's tokens a later request is expected to start with, before it differs.
  /// A recurrent state cannot be rewound, so a copy of it is kept there, in host memory.
  std::size_t shared_prefix = 0;
};

enum class Finish : std::uint8_t {
  kEndToken,
  kLength,       ///< max_tokens were generated
  kContextFull,  ///< the last position of the context was computed
  kCancelled,
  kNonFinite,  ///< an error: a logit was NaN or infinite
};

/// What one step did for one request. Every request gets exactly one event with a finish, its last.
struct Event {
  RequestId request = 0;
  std::optional<TokenId> token;  ///< an end token is reported too
  std::optional<Finish> finish;
  std::size_t reused = 0;  ///< prompt tokens that did not have to be computed
};

/// Fails, naming the setting, if a value is outside its range.
void check_sampling(const Sampling& sampling);

/// Fails unless there is at least one token, all fit the context, and all are in the vocabulary.
void check_prompt(std::span<const TokenId> prompt, std::size_t context, std::size_t vocabulary);

/// Fails with the one message for a logit that is NaN or infinite.
[[noreturn]] void fail_non_finite();

}  // namespace thinbit
