#include "text/grammar/grammar.h"

#include "base/error.h"

namespace thinbit::grammar {

using Kind = Node::Kind;

ByteSet byte_set(std::string_view bytes) {
  ByteSet set;
  for (const unsigned char byte : bytes) set.set(byte);
  return set;
}

ByteSet byte_range(unsigned first, unsigned last) {
  ByteSet set;
  for (unsigned byte = first; byte <= last; ++byte) set.set(byte);
  return set;
}

Grammar::Grammar() : nodes_{{Kind::kReturn}, {Kind::kEnd}, {Kind::kDead}} {
  for (unsigned byte = 0; byte < 256; ++byte) sets_.push_back(byte_range(byte, byte));
}

NodeId Grammar::add(Node node) {
  if (nodes_.size() == kMaxNodes) {
    fail("the schemas are too large to enforce: they need more than {} states", kMaxNodes);
  }
  nodes_.push_back(node);
  return static_cast<NodeId>(nodes_.size() - 1);
}

NodeId Grammar::bytes(const ByteSet& set, NodeId next) {
  const auto [entry, is_new] = set_numbers_.try_emplace(set, sets_.size());
  if (is_new) sets_.push_back(set);
  return add({Kind::kByte, entry->second, next});
}

NodeId Grammar::literal(std::string_view text, NodeId next) {
  for (std::size_t at = text.size(); at-- > 0;) {
    next = add({Kind::kByte, static_cast<unsigned char>(text[at]), next});
  }
  return next;
}

NodeId Grammar::either(NodeId first, NodeId second) {
  if (first == kNothing) return second;
  return second == kNothing ? first : add({Kind::kEither, first, second});
}

NodeId Grammar::any_of(const std::vector<NodeId>& nodes) {
  NodeId all = kNothing;
  for (const NodeId node : nodes) all = either(node, all);
  return all;
}

NodeId Grammar::call(NodeId rule, NodeId next) { return add({Kind::kCall, rule, next}); }

NodeId Grammar::count(Count bounds, NodeId next) {
  if (bounds.max != Count::kUnbounded) return add({Kind::kCount, bounds.max, next});
  return bounds.min == 0 ? next : add({Kind::kCountTo, bounds.min, next});
}

NodeId Grammar::enough(Count bounds, NodeId next) {
  if (bounds.min > bounds.max) return kNothing;
  return bounds.min == 0 ? next : add({Kind::kAtLeast, bounds.min, next});
}

NodeId Grammar::plain_text(Count bounds, NodeId next) {
  return add({Kind::kPlain, bounds.max, next});
}

NodeId Grammar::declare() { return add({Kind::kDead}); }

NodeId Grammar::define(NodeId declared, NodeId node) {
  nodes_[declared] = {Kind::kEither, kNothing, node};
  return declared;
}

bool Grammar::finish(NodeId start, const ByteSet& writable) {
  start_ = start;
  // Edge 2n is node n's `next`, and 2n + 1 its `value`. Those into one node form a linked list.
  constexpr std::uint32_t kNoEdge = UINT32_MAX;
  std::vector<std::uint32_t> first_into(nodes_.size(), kNoEdge);
  std::vector<std::uint32_t> next_edge(2 * nodes_.size());
  std::vector<std::int8_t> lacking(nodes_.size(), 1);  // successors yet to prove that they can end
  for (NodeId id = kNothing; id < nodes_.size(); ++id) {
    const Node& node = nodes_[id];
    if (node.kind == Kind::kDead) continue;
    if (node.kind == Kind::kByte && (sets_[node.value] & writable).none()) continue;
    const auto link = [&](std::uint32_t edge, NodeId to) {
      next_edge[edge] = first_into[to];
      first_into[to] = edge;
    };
    link(2 * id, node.next);
    if (node.kind == Kind::kEither || node.kind == Kind::kCall) link((2 * id) + 1, node.value);
    if (node.kind == Kind::kCall) lacking[id] = 2;
  }

  lacking[kReturn] = lacking[kEnd] = 0;
  for (std::vector<NodeId> proven{kReturn, kEnd}; !proven.empty();) {
    const NodeId id = proven.back();
    proven.pop_back();
    for (std::uint32_t edge = first_into[id]; edge != kNoEdge; edge = next_edge[edge]) {
      if (--lacking[edge / 2] == 0) proven.push_back(edge / 2);
    }
  }
  for (NodeId id = 0; id < nodes_.size(); ++id) {
    if (lacking[id] > 0) nodes_[id] = {Kind::kDead};
  }
  return lacking[start] <= 0;
}

}  // namespace thinbit::grammar
