#include "text/grammar/json_rules.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>

#include "text/grammar/number_range.h"
#include "text/json_text.h"

namespace thinbit::grammar {
namespace {

constexpr NodeId kReturn = Grammar::kReturn;
constexpr NodeId kNothing = Grammar::kNothing;

ByteSet unescaped_ascii() { return byte_range(' ', 0x7F) & ~byte_set("\"\\"); }

}  // namespace

JsonRules::JsonRules(Grammar& grammar)
    : grammar_(&grammar),
      gap_(grammar.any_of({kReturn, grammar.literal(" ", kReturn),
                           grammar.literal("\n", repeat(byte_set(" \t"), {0, kMaxIndent}))})),
      wide_character_(make_wide_character()),
      escape_(make_escape()),
      rest_of_any_string_(rest_of_string({})),
      any_integer_(make_number(true)),
      any_number_(make_number(false)) {}

NodeId JsonRules::repeat(const ByteSet& bytes, Count bounds) {
  Grammar& g = *grammar_;
  const NodeId loop = g.declare();
  return g.define(loop, g.either(g.count(bounds, g.bytes(bytes, loop)), g.enough(bounds, kReturn)));
}

NodeId JsonRules::make_wide_character() {
  Grammar& g = *grammar_;
  const auto range = [&](unsigned first, unsigned last, NodeId next) {
    return g.bytes(byte_range(first, last), next);
  };
  const NodeId one = range(0x80, 0xBF, kReturn);
  const NodeId two = range(0x80, 0xBF, one);
  const NodeId three = range(0x80, 0xBF, two);
  // Unicode's table of well-formed byte sequences.
  return g.any_of({range(0xC2, 0xDF, one), range(0xE0, 0xE0, range(0xA0, 0xBF, one)),
                   range(0xE1, 0xEC, two), range(0xED, 0xED, range(0x80, 0x9F, one)),
                   range(0xEE, 0xEF, two), range(0xF0, 0xF0, range(0x90, 0xBF, two)),
                   range(0xF1, 0xF3, three), range(0xF4, 0xF4, range(0x80, 0x8F, two))});
}

NodeId JsonRules::make_escape() {
  Grammar& g = *grammar_;
  const auto one_of = [&](std::string_view set, NodeId next) {
    return g.bytes(byte_set(set), next);
  };
  const auto hex = [&](NodeId next) { return one_of("0123456789abcdefABCDEF", next); };
  // Surrogates come only in pairs.
  const NodeId last_two = hex(hex(kReturn));
  const NodeId low = g.literal("\\u", one_of("dD", one_of("cdefCDEF", last_two)));
  const NodeId code = g.either(
      one_of("0123456789abcefABCEF", hex(last_two)),
      one_of("dD", g.either(one_of("01234567", last_two), one_of("89abAB", hex(hex(low))))));
  return g.literal("\\", g.either(one_of("\"\\/bfnrt", kReturn), g.literal("u", code)));
}

// Digits are limited so that a model cannot run on, and so that the value fits a machine's types.
NodeId JsonRules::make_number(bool whole) {
  Grammar& g = *grammar_;
  const auto digits = [&](Count bounds, NodeId next) {
    return g.call(repeat(byte_range('0', '9'), bounds), next);
  };
  NodeId tail = kReturn;
  if (!whole) {
    const NodeId power = digits({1, 2}, tail);
    tail = g.either(tail, g.bytes(byte_set("eE"), g.either(power, g.bytes(byte_set("+-"), power))));
    tail = g.either(tail, g.literal(".", digits({1, kMaxDigits}, tail)));
  }
  const NodeId magnitude = g.either(
      g.literal("0", tail), g.bytes(byte_range('1', '9'), digits({0, kMaxDigits - 1}, tail)));
  return g.either(magnitude, g.literal("-", magnitude));
}

NodeId JsonRules::colon(NodeId next) {
  return grammar_->literal(":", grammar_->either(next, grammar_->literal(" ", next)));
}

NodeId JsonRules::comma(NodeId next) { return grammar_->literal(",", gap(next)); }

NodeId JsonRules::key(std::string_view name, NodeId next) {
  return grammar_->literal(quote_json(name), colon(next));
}

NodeId JsonRules::rest_of_string(Count length) {
  Grammar& g = *grammar_;
  const NodeId loop = g.declare();
  const NodeId character =
      g.any_of({g.bytes(unescaped_ascii(), loop), wide_character(loop), g.call(escape_, loop)});
  const NodeId close = g.enough(length, g.literal("\"", kReturn));
  return g.define(loop, g.plain_text(length, g.either(g.count(length, character), close)));
}

NodeId JsonRules::number(const Shape& shape) {
  const bool whole = (shape.types & kFraction) == 0;
  if (std::isinf(shape.lowest.value) && std::isinf(shape.highest.value)) {
    return whole ? any_integer_ : any_number_;
  }
  return number_range(*grammar_, shape.lowest, shape.highest, whole);
}

NodeId JsonRules::array(const Shape& shape, const std::vector<NodeId>& rules) {
  Grammar& g = *grammar_;
  const auto [min, max] = shape.item_count;
  if (min > max) return kNothing;
  const NodeId close = gap(g.literal("]", kReturn));

  // Each of shape.items is written out once, so the loop is reached only if its item can be met.
  const auto written = static_cast<std::uint32_t>(std::min<std::size_t>(shape.items.size(), max));
  const Count more{min - std::min(min, written), max == Count::kUnbounded ? max : max - written};
  NodeId rest = g.declare();
  g.define(rest, g.either(g.count(more, comma(g.call(rules[shape.items.back()], rest))),
                          g.enough(more, close)));
  for (std::uint32_t position = written; position-- > 0;) {
    const NodeId item = g.call(rules[shape.items[position]], rest);
    rest = g.either(position == 0 ? gap(item) : comma(item), position >= min ? close : kNothing);
  }
  return g.literal("[", rest);
}

NodeId JsonRules::object(const Shape& shape, const std::vector<NodeId>& rules) {
  Grammar& g = *grammar_;
  NodeId close = gap(g.literal("}", kReturn));  // nothing, while a required property is to come
  NodeId member = kNothing;                     // any that may come next
  if (shape.other_properties) {
    member = g.declare();
    const NodeId value = g.call(rules[*shape.other_properties], g.either(comma(member), close));
    g.define(member, other_name(shape.properties, colon(value)));
  }
  for (std::size_t i = shape.properties.size(); i-- > 0;) {
    const Property& property = shape.properties[i];
    const NodeId after = g.either(comma(member), close);
    if (property.required) member = close = kNothing;
    member = g.either(key(property.name, g.call(rules[property.shape], after)), member);
  }
  return g.literal("{", g.either(gap(member), close));
}

// A second member of a declared name would replace the first. So a name follows the trie of their
// ASCII prefixes, and must leave it by a character that none of them could be written with there.
NodeId JsonRules::other_name(const std::vector<Property>& taken, NodeId next) {
  Grammar& g = *grammar_;
  const NodeId rest = g.call(rest_of_any_string_, next);
  if (taken.empty()) return g.literal("\"", rest);

  struct Prefix {
    std::map<char, std::size_t> longer;
    bool is_name = false;
    bool goes_wide = false;
  };
  const ByteSet ascii = unescaped_ascii();
  std::vector<Prefix> prefixes(1);
  for (const Property& property : taken) {
    std::size_t at = 0;
    std::string_view name = property.name;
    for (; !name.empty() && ascii[static_cast<unsigned char>(name[0])]; name.remove_prefix(1)) {
      at = prefixes[at].longer.try_emplace(name[0], prefixes.size()).first->second;
      if (at == prefixes.size()) prefixes.emplace_back();
    }
    (name.empty() ? prefixes[at].is_name : prefixes[at].goes_wide) = true;
  }
  const NodeId close = g.literal("\"", next);
  const NodeId wide = wide_character(rest);
  std::vector<NodeId> nodes(prefixes.size());
  for (std::size_t at = prefixes.size(); at-- > 0;) {
    const Prefix& prefix = prefixes[at];
    NodeId ways = g.either(prefix.is_name ? kNothing : close, prefix.goes_wide ? kNothing : wide);
    ByteSet leaving = ascii;
    for (const auto& [byte, longer] : prefix.longer) {
      leaving.reset(static_cast<unsigned char>(byte));
      ways = g.either(ways, g.literal({&byte, 1}, nodes[longer]));
    }
    nodes[at] = g.either(ways, g.bytes(leaving, rest));
  }
  return g.literal("\"", nodes[0]);
}

NodeId JsonRules::value(const Shape& shape, const std::vector<NodeId>& rules) {
  Grammar& g = *grammar_;
  std::vector<NodeId> ways;
  ways.reserve(shape.alternatives.size());
  for (const ShapeId alternative : shape.alternatives) {
    ways.push_back(g.call(rules[alternative], kReturn));
  }
  if (shape.constants) {
    for (const Constant& each : *shape.constants) ways.push_back(g.literal(each.json, kReturn));
    return g.any_of(ways);
  }
  const auto has = [&](Types types) { return (shape.types & types) != 0; };
  if (has(kNull)) ways.push_back(g.literal("null", kReturn));
  if (has(kBoolean))
    ways.insert(ways.end(), {g.literal("true", kReturn), g.literal("false", kReturn)});
  if (has(kNumber)) ways.push_back(number(shape));
  if (has(kString)) {
    const bool is_free = shape.length == Count{};
    ways.push_back(g.literal("\"", is_free ? rest_of_any_string_ : rest_of_string(shape.length)));
  }
  if (has(kArray)) ways.push_back(array(shape, rules));
  if (has(kObject)) ways.push_back(object(shape, rules));
  return g.any_of(ways);
}

std::vector<NodeId> JsonRules::shapes(const Schema& schema) {
  std::vector<NodeId> rules(schema.size());
  for (NodeId& rule : rules) rule = grammar_->declare();
  for (ShapeId id = 0; id < rules.size(); ++id)
    grammar_->define(rules[id], value(schema[id], rules));
  return rules;
}

}  // namespace thinbit::grammar
