#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "text/grammar/grammar.h"
#include "text/grammar/token_trie.h"

namespace thinbit::grammar {

/// Follows a text through a grammar, and says which tokens may come next. The sets of places that
/// it has been in become the states of a deterministic automaton, so a byte usually costs a
/// look-up.
class Matcher {
 public:
  /// Both must outlive this.
  Matcher(const Grammar& grammar, const TokenTrie& trie);

  /// Moves on, unless the grammar does not allow these bytes here.
  [[nodiscard]] bool advance(std::string_view bytes);
  [[nodiscard]] bool allows(std::string_view bytes) { return after(bytes) != kDead; }
  [[nodiscard]] bool may_end() const { return states_[current_].may_end; }
  /// Valid until the next call of any method.
  [[nodiscard]] const Mask& next_tokens();

 private:
  using StateId = std::uint32_t;
  using StackId = std::uint32_t;
  static constexpr StateId kDead = 0;
  static constexpr StateId kUnknown = UINT32_MAX;

  struct Place {
    NodeId node;
    std::uint32_t counter;
    StackId stack;

    auto operator<=>(const Place&) const = default;
  };
  using Places = std::vector<Place>;  ///< sorted, and each once

  struct State {
    const Places* places;
    bool may_end;
    std::size_t plain_room;  ///< how many characters of any plain text may follow
  };

  StateId step(StateId from, unsigned char byte) {
    const StateId to = transitions_[(std::size_t{from} << 8) | byte];
    return to != kUnknown ? to : find_step(from, byte);
  }
  StateId find_step(StateId from, unsigned char byte);
  StateId after(std::string_view bytes);
  StateId state_from(Places pending);
  StateId add_state(Places places);
  StackId add_stack(Places returns);
  Places merge_stacks(const Places& places);
  void forget_states();

  const Grammar* grammar_;
  const TokenTrie* trie_;
  StateId current_ = kDead;

  /// A stack is the places that its rule may return to. Alternatives that are at the same node
  /// share one, or an ambiguous recursive schema would double the places at each level.
  std::map<Places, StackId> stack_ids_;
  std::vector<const Places*> stacks_;

  std::map<Places, StateId> state_ids_;
  std::vector<State> states_;
  std::vector<StateId> transitions_;  ///< 256 for each state
  std::map<StateId, Mask> masks_;
  std::size_t cached_bytes_ = 0;
};

}  // namespace thinbit::grammar
