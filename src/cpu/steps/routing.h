#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace thinbit::cpu {

/// One of the experts that a token takes.
struct Choice {
  std::uint32_t expert;
  float weight;
};

/// Fills `chosen` with the experts of the highest logits, best first, as Experts defines them.
void choose_experts(std::span<const float> logits, bool normalized, std::span<Choice> chosen);

/// A batch's choices, sorted by expert. A choice's place in that order is its slot.
class ExpertGroups {
 public:
  /// The slots of one expert that some token takes.
  struct Group {
    std::size_t expert;
    std::size_t first;
    std::size_t count;
  };

  ExpertGroups(std::size_t experts, std::size_t most_choices);

  /// Allocates nothing.
  void sort(std::span<const Choice> choices);

  [[nodiscard]] std::span<const Group> groups() const { return groups_; }
  [[nodiscard]] std::size_t slot_of(std::size_t choice) const { return slots_[choice]; }
  [[nodiscard]] const Group& group_of(const Choice& choice) const {
    return groups_[indices_[choice.expert]];
  }

 private:
  std::vector<std::uint32_t> indices_;  // for each expert that is taken, its place in groups_
  std::vector<Group> groups_;
  std::vector<std::uint32_t> slots_;
};

}  // namespace thinbit::cpu
