#include "cpu/steps/routing.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace thinbit::cpu {

void choose_experts(std::span<const float> logits, bool normalized, std::span<Choice> chosen) {
  // A NaN beats every number, so that it reaches the weights.
  const auto beats = [](float logit, const Choice& other) {
    return !(logit <= other.weight) && !std::isnan(other.weight);
  };
  for (std::uint32_t expert = 0; expert < logits.size(); ++expert) {
    const float logit = logits[expert];
    if (expert >= chosen.size() && !beats(logit, chosen.back())) continue;
    std::size_t rank = std::min<std::size_t>(expert, chosen.size() - 1);
    for (; rank > 0 && beats(logit, chosen[rank - 1]); --rank) chosen[rank] = chosen[rank - 1];
    chosen[rank] = {expert, logit};
  }

  const float best = chosen.front().weight;
  float total = 0;
  for (Choice& choice : chosen) total += choice.weight = std::exp(choice.weight - best);
  if (!normalized) {
    total = 0;
    for (const float logit : logits) total += std::exp(logit - best);
  }
  for (Choice& choice : chosen) choice.weight /= total;
}

ExpertGroups::ExpertGroups(std::size_t experts, std::size_t most_choices)
    : indices_(experts), slots_(most_choices) {
  groups_.reserve(experts);
}

void ExpertGroups::sort(std::span<const Choice> choices) {
  std::ranges::fill(indices_, 0);  // they count each expert's choices at first
  for (std::size_t i = 0; i < choices.size(); ++i) slots_[i] = indices_[choices[i].expert]++;
  groups_.clear();
  for (std::size_t expert = 0, first = 0; expert < indices_.size(); ++expert) {
    const auto count = std::exchange(indices_[expert], static_cast<std::uint32_t>(groups_.size()));
    if (count > 0) groups_.push_back({expert, first, count});
    first += count;
  }
  for (std::size_t i = 0; i < choices.size(); ++i) {
    slots_[i] += static_cast<std::uint32_t>(group_of(choices[i]).first);
  }
}

}  // namespace thinbit::cpu
