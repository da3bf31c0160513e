#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "text/grammar/schema.h"

namespace thinbit::grammar {

inline constexpr std::size_t kMaxNodes = std::size_t{1} << 21;

using NodeId = std::uint32_t;
using ByteSet = std::bitset<256>;

[[nodiscard]] ByteSet byte_set(std::string_view bytes);
[[nodiscard]] ByteSet byte_range(unsigned first, unsigned last);

/// The ASCII of plain text, which is what most tokens are and what no syntax here gives a meaning:
/// whole characters, but for controls, quotes, backslashes and '<'.
[[nodiscard]] constexpr bool is_plain_ascii(unsigned char byte) {
  return byte >= ' ' && byte < 0x80 && byte != '"' && byte != '\\' && byte != '<';
}

struct Node {
  enum class Kind : std::uint8_t {
    kReturn,   ///< from the rule
    kEnd,      ///< of the text
    kByte,     ///< takes a byte of the set numbered `value`
    kEither,   ///< goes on at both `next` and `value`
    kCall,     ///< runs the rule at `value`, which has a counter of its own, from zero
    kCount,    ///< adds one to the counter, unless that would pass `value`
    kCountTo,  ///< adds one to the counter, which stops at `value`
    kAtLeast,  ///< passes if the counter has reached `value`
    kPlain,    ///< promises that any plain text may follow, until the counter reaches `value`
    kDead,
  };

  Kind kind;
  std::uint32_t value = 0;
  NodeId next = 0;
};

/// A language of bytes, as automata that call each other. It is built backwards: each method takes
/// the node that comes next and returns the one that starts.
class Grammar {
 public:
  static constexpr NodeId kReturn = 0;
  static constexpr NodeId kEnd = 1;
  static constexpr NodeId kNothing = 2;  ///< matches no text at all

  Grammar();

  NodeId bytes(const ByteSet& set, NodeId next);
  NodeId literal(std::string_view text, NodeId next);
  NodeId either(NodeId first, NodeId second);
  NodeId any_of(const std::vector<NodeId>& nodes);
  /// A rule may start with a call of itself only if nothing follows that call.
  NodeId call(NodeId rule, NodeId next);

  // A loop bounded by `bounds` passes count() before each round and enough() on its way out.
  NodeId count(Count bounds, NodeId next);
  NodeId enough(Count bounds, NodeId next);
  /// Marks a loop over characters that takes any plain text, so that masks need not try it.
  NodeId plain_text(Count bounds, NodeId next);

  /// A node to refer to before it is defined, for loops and recursion.
  NodeId declare();
  NodeId define(NodeId declared, NodeId node);

  /// Cuts every path that cannot be completed with `writable` bytes, so that none is a dead end.
  /// Returns whether any is left from `start`.
  [[nodiscard]] bool finish(NodeId start, const ByteSet& writable);

  [[nodiscard]] NodeId start() const { return start_; }
  const Node& operator[](NodeId id) const { return nodes_[id]; }
  [[nodiscard]] const ByteSet& bytes_of(const Node& node) const { return sets_[node.value]; }

 private:
  NodeId add(Node node);

  std::vector<Node> nodes_;
  std::vector<ByteSet> sets_;  ///< starting with each byte alone
  std::unordered_map<ByteSet, std::uint32_t> set_numbers_;
  NodeId start_ = kNothing;
};

}  // namespace thinbit::grammar
