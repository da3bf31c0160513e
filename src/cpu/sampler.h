#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/token.h"
#include "model/sampling.h"

namespace thinbit::cpu {

/// Chooses tokens as Sampling defines. Every filter comes down to a cut: the lowest logit kept.
class Sampler {
 public:
  explicit Sampler(std::size_t vocabulary) : counts_(vocabulary), candidates_(vocabulary) {}

  /// The token to follow `history`, or kNonFiniteLogits. Penalises `logits` in place.
  TokenId sample(const Sampling& sampling, std::span<const TokenId> history,
                 std::span<float> logits);

 private:
  void penalize(const Sampling& sampling, std::span<const TokenId> history,
                std::span<float> logits);
  float top_k_cut(std::size_t top_k, std::span<const float> logits);
  float top_p_cut(float top_p, std::span<const float> logits, float best, float earlier_cut);

  std::vector<int> counts_;  // all zero between calls
  std::vector<float> candidates_;
};

}  // namespace thinbit::cpu
