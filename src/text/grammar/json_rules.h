#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/grammar/grammar.h"
#include "text/grammar/schema.h"

namespace thinbit::grammar {

/// Between JSON's tokens there is nothing, a space, or a newline and at most this much indentation.
inline constexpr std::uint32_t kMaxIndent = 32;

/// Adds the syntax of JSON to a grammar. Methods that take no `next` return rules, to be called.
class JsonRules {
 public:
  /// `grammar` must outlive this.
  explicit JsonRules(Grammar& grammar);

  /// A rule for each of the schema's shapes. Properties come in the order that it gives them.
  std::vector<NodeId> shapes(const Schema& schema);
  /// A rule for a shape whose parts have these `rules`.
  NodeId value(const Shape& shape, const std::vector<NodeId>& rules);

  NodeId gap(NodeId next) { return grammar_->call(gap_, next); }
  /// A name in quotes, and its colon.
  NodeId key(std::string_view name, NodeId next);
  /// A character outside ASCII, in UTF-8.
  NodeId wide_character(NodeId next) { return grammar_->call(wide_character_, next); }

 private:
  NodeId repeat(const ByteSet& bytes, Count bounds);
  NodeId make_wide_character();
  NodeId make_escape();
  NodeId make_number(bool whole);
  NodeId colon(NodeId next);
  NodeId comma(NodeId next);
  NodeId rest_of_string(Count length);
  NodeId number(const Shape& shape);
  NodeId array(const Shape& shape, const std::vector<NodeId>& rules);
  NodeId object(const Shape& shape, const std::vector<NodeId>& rules);
  NodeId other_name(const std::vector<Property>& taken, NodeId next);

  Grammar* grammar_;
  NodeId gap_;
  NodeId wide_character_;
  NodeId escape_;
  NodeId rest_of_any_string_;
  NodeId any_integer_;
  NodeId any_number_;
};

}  // namespace thinbit::grammar
