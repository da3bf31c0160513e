#include "text/grammar/matcher.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "text/tokenizer_spec.h"

namespace thinbit::grammar {
namespace {

using Kind = Node::Kind;

/// Counters make new states without end, so past this much all of them are dropped.
constexpr std::size_t kMaxCachedBytes = std::size_t{4} << 20;

}  // namespace

Matcher::Matcher(const Grammar& grammar, const TokenTrie& trie) : grammar_(&grammar), trie_(&trie) {
  add_state({});
  current_ = state_from({{grammar.start(), 0, add_stack({})}});
}

bool Matcher::advance(std::string_view bytes) {
  const StateId next = after(bytes);
  if (next == kDead) return false;
  current_ = next;
  if (cached_bytes_ > kMaxCachedBytes) forget_states();
  return true;
}

const Mask& Matcher::next_tokens() {
  const std::size_t room = std::min(states_[current_].plain_room, TokenTrie::kMaxPlainLength);
  const auto [cached, is_new] = masks_.try_emplace(current_, trie_->plain_tokens(room));
  Mask& mask = cached->second;
  if (!is_new) return mask;
  cached_bytes_ += mask.size() * sizeof(mask[0]);

  std::array<StateId, kMaxTokenBytes + 1> at_depth;
  at_depth[0] = current_;
  const std::span<const TokenTrie::Entry> entries = trie_->entries();
  for (std::size_t index = 0; index < entries.size();) {
    const TokenTrie::Entry& entry = entries[index];
    const StateId next =
        entry.plain_length <= room ? kDead : step(at_depth[entry.depth], entry.byte);
    if (next == kDead) {
      index = entry.end;
      continue;
    }
    at_depth[entry.depth + 1] = next;
    if (entry.token >= 0) allow(mask, entry.token);
    ++index;
  }
  return mask;
}

Matcher::StateId Matcher::after(std::string_view bytes) {
  StateId state = current_;
  for (const unsigned char byte : bytes) state = step(state, byte);
  return state;
}

Matcher::StateId Matcher::find_step(StateId from, unsigned char byte) {
  const Grammar& grammar = *grammar_;
  Places moved;
  ByteSet alike = ByteSet().set();  // the bytes that no place tells from this one
  for (const Place& place : *states_[from].places) {
    const Node& node = grammar[place.node];
    if (node.kind != Kind::kByte) continue;
    const ByteSet& taken = grammar.bytes_of(node);
    alike &= taken[byte] ? taken : ~taken;
    if (taken[byte]) moved.push_back({node.next, place.counter, place.stack});
  }
  const StateId to = state_from(std::move(moved));
  for (std::size_t other = 0; other < alike.size(); ++other) {
    if (alike[other]) transitions_[(std::size_t{from} << 8) | other] = to;
  }
  return to;
}

Matcher::StateId Matcher::state_from(Places pending) {
  std::set<Place> seen;
  Places resting;
  while (!pending.empty()) {
    const Place place = pending.back();
    pending.pop_back();
    if (!seen.insert(place).second) continue;
    const Node& node = (*grammar_)[place.node];
    const Place next{node.next, place.counter, place.stack};
    switch (node.kind) {
      case Kind::kReturn:
        for (const Place& caller : *stacks_[place.stack]) pending.push_back(caller);
        break;
      case Kind::kEnd:
      case Kind::kByte:
        resting.push_back(place);
        break;
      case Kind::kEither:
        pending.push_back(next);
        pending.push_back({node.value, place.counter, place.stack});
        break;
      case Kind::kCall:
        pending.push_back(
            {node.value, 0, node.next == Grammar::kReturn ? place.stack : add_stack({next})});
        break;
      case Kind::kCount:
        if (place.counter < node.value)
          pending.push_back({node.next, next.counter + 1, next.stack});
        break;
      case Kind::kCountTo:
        pending.push_back({node.next, next.counter + (next.counter < node.value), next.stack});
        break;
      case Kind::kAtLeast:
        if (place.counter >= node.value) pending.push_back(next);
        break;
      case Kind::kPlain:
        resting.push_back(place);
        pending.push_back(next);
        break;
      case Kind::kDead:
        break;
    }
  }
  std::ranges::sort(resting);
  return add_state(merge_stacks(resting));
}

Matcher::Places Matcher::merge_stacks(const Places& places) {
  Places merged;
  for (auto first = places.begin(); first != places.end();) {
    const auto last = std::find_if(first, places.end(), [&](const Place& other) {
      return other.node != first->node || other.counter != first->counter;
    });
    merged.push_back(*first);
    if (last - first > 1) {
      std::set<Place> returns;
      for (const Place& place : std::span(first, last)) {
        for (const Place& caller : *stacks_[place.stack]) returns.insert(caller);
      }
      merged.back().stack = add_stack({returns.begin(), returns.end()});
    }
    first = last;
  }
  return merged;
}

Matcher::StackId Matcher::add_stack(Places returns) {
  const auto [entry, is_new] = stack_ids_.try_emplace(std::move(returns), stacks_.size());
  if (is_new) stacks_.push_back(&entry->first);
  return entry->second;
}

Matcher::StateId Matcher::add_state(Places places) {
  const auto [entry, is_new] = state_ids_.try_emplace(std::move(places), states_.size());
  if (!is_new) return entry->second;
  State state{&entry->first, false, 0};
  for (const Place& place : entry->first) {
    const Node& node = (*grammar_)[place.node];
    state.may_end |= node.kind == Kind::kEnd;
    if (node.kind != Kind::kPlain) continue;
    state.plain_room = std::max<std::size_t>(state.plain_room, node.value - place.counter);
  }
  states_.push_back(state);
  transitions_.resize(states_.size() << 8, kUnknown);
  cached_bytes_ += (sizeof(StateId) << 8) + (entry->first.size() * sizeof(Place));
  return entry->second;
}

void Matcher::forget_states() {
  Places places = *states_[current_].places;
  masks_.clear();
  transitions_.clear();
  states_.clear();
  state_ids_.clear();
  cached_bytes_ = 0;
  add_state({});
  current_ = add_state(std::move(places));
}

}  // namespace thinbit::grammar
