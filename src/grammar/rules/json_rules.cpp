#include "grammar/rules/json_rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "base/ascii.h"
#include "formats/json_text.h"
#include "grammar/rules/number_rules.h"
#include "grammar/schema/schema_document.h"
#include "grammar/work_budget.h"

namespace thinbit::grammar {
namespace {

bool is_any_string(const Shape& shape) {
  return shape.alternatives.empty() && !shape.constants && shape.types == kString &&
         shape.length == Count{} && shape.string_rules.empty();
}

}  // namespace

Expr Syntax::gap() { return ebnf.regex(fmt::format(R"(( |\n[ \t]{{0,{}}}){{0,1}})", kMaxIndent)); }

Expr Syntax::colon() { return ebnf.regex(": ?"); }

Expr Syntax::key(std::string_view name) { return sequence({literal(quote_json(name)), colon()}); }

JsonRules::JsonRules(Syntax& syntax, const Schema& schema, Latitude latitude, Quoting quoting)
    : syntax_(&syntax),
      schema_(&schema),
      latitude_(latitude),
      quoting_(quoting),
      rules_(schema.size()) {
  std::vector<Expr> simple(schema.size());
  std::vector<ShapeId> composite;
  for (ShapeId id = schema.size(); id-- > 0;) {
    const Shape& shape = schema[id];
    simple[id] = shape.constants ? constants(shape) : scalars(shape, kAnyType);
    if (shape.alternatives.empty() &&
        (shape.constants || (shape.types & (kArray | kObject)) == 0)) {
      rules_[id] = syntax.ebnf.inlined(simple[id]);
    } else {
      composite.push_back(id);
    }
  }

  // A shape gets a name once it is known to have a value, which may take those of others.
  const auto is_named = [&](ShapeId id) { return !rules_[id].empty(); };
  const auto has_value = [&](ShapeId id) {
    const Shape& shape = schema[id];
    return !simple[id].empty() || std::ranges::any_of(shape.alternatives, is_named) ||
           has_array(shape) || has_object(shape);
  };
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    WorkBudget::checkpoint();
    for (const ShapeId id : composite) {
      if (is_named(id) || !has_value(id)) continue;
      rules_[id] = syntax.ebnf.declare();
      has_grown = true;
    }
  }

  std::vector<Expr> arrays(schema.size());
  std::vector<Expr> objects(schema.size());
  for (const ShapeId id : composite) {
    arrays[id] = array(schema[id]);
    objects[id] = object(schema[id]);
  }
  for (const ShapeId id : composite) {
    if (!is_named(id)) continue;
    // A union holds its branches themselves, so that their common starts are merged.
    std::vector<Expr> ways{simple[id], arrays[id], objects[id]};
    for (const ShapeId other : schema[id].alternatives) {
      if (other != id && !schema[other].alternatives.empty()) ways.push_back(rules_[other]);
      ways.insert(ways.end(), {simple[other], arrays[other], objects[other]});
    }
    syntax.ebnf.define(rules_[id], either(ways));
  }
}

Expr JsonRules::numbers_and_containers(const Shape& shape) {
  return either({scalars(shape, kNumber), array(shape), object(shape)});
}

Expr JsonRules::scalars(const Shape& shape, Types types) {
  const auto has = [&](Types wanted) { return (shape.types & types & wanted) != 0; };
  std::vector<Expr> ways;
  if (has(kNull)) ways.push_back(literal("null"));
  if (has(kNull) && is_bare()) ways.push_back(literal("None"));  // as templates print it
  if (has(kBoolean)) ways.insert(ways.end(), {literal("true"), literal("false")});
  if (has(kNumber)) ways.push_back(number_rule(syntax_->ebnf, shape, latitude_));
  if (has(kString)) {
    const Expr strings = syntax_->strings.strings(shape, quoting_, latitude_);
    ways.push_back(is_bare() ? bare_string(strings) : strings);
  }
  return either(ways);
}

Expr JsonRules::constants(const Shape& shape) {
  std::vector<Expr> strings;
  std::vector<Expr> ways;
  for (const auto& [type, json] : *shape.constants) {
    if (is_bare()) {
      ways.push_back(bare_constant(Json::parse(json)));
      continue;
    }
    if (type == kString) strings.push_back(literal(json.substr(1)));
    if (type != kString) ways.push_back(literal(json));
    if (type == kString && count_characters(json) < json.size()) {
      strings.push_back(literal(Json::parse(json).dump(-1, ' ', /*ensure_ascii=*/true).substr(1)));
    }
  }
  const Expr& quote = syntax_->strings.plain_opening(Quoting::kJsonString);
  ways.push_back(sequence({quote, syntax_->ebnf.inlined(either(strings))}));
  return either(ways);
}

Expr JsonRules::bare_constant(const Json& value) {
  if (value.is_string()) {
    return bare_string(sequence(
        {syntax_->strings.plain_opening(Quoting::kBare), literal(value.get<std::string>())}));
  }
  if (value.is_null()) return either({literal("null"), literal("None")});
  if (!value.is_structured()) return literal(value.dump());
  Expr text = literal(value.is_array() ? "[" : "{");
  for (auto item = value.begin(); item != value.end(); ++item) {
    text +=
        ' ' + sequence({literal(item == value.begin() ? "" : ","),
                        value.is_array() ? literal("") : key(item.key()), bare_constant(*item)});
  }
  return sequence({text, literal(value.is_array() ? "]" : "}")});
}

/// Adds the quotes, but for the first one's last byte, which is the string's opening.
Expr JsonRules::bare_string(const Expr& opening_and_text) {
  const std::string_view quote = syntax_->strings.bare().end;
  return sequence({literal(quote.substr(0, quote.size() - 1)), opening_and_text, literal(quote)});
}

Expr JsonRules::key(std::string_view name) {
  if (!is_bare()) return syntax_->key(name);
  const bool needs_quotes = name.empty() || name != trim_spaces(name) ||
                            name.find_first_of(kNotInBareKeys) != std::string_view::npos;
  return sequence({needs_quotes ? bare_constant(name) : literal(name), syntax_->colon()});
}

Expr JsonRules::watched(Watch::Kind kind, std::string_view bracket) {
  return syntax_->strings.watched(
      {.kind = kind, .bare_end = is_bare() ? syntax_->strings.bare().end : ""}, bracket);
}

Expr JsonRules::array(const Shape& shape) {
  if (!has_array(shape)) return {};
  Syntax& syntax = *syntax_;
  const Count count = item_count(shape);
  const auto listed =
      static_cast<std::uint32_t>(std::min<std::size_t>(shape.items.size(), count.max));
  const Expr comma = sequence({literal(","), syntax.gap()});
  Expr rest = repeat(sequence({comma, rules_[shape.items.back()]}), count.after(listed));
  for (std::uint32_t position = listed; position-- > 0;) {
    const Expr item =
        sequence({position == 0 ? syntax.gap() : comma, rules_[shape.items[position]], rest});
    rest = syntax.ebnf.rule(position >= count.min ? maybe(item) : item);
  }
  const Expr open = shape.unique_items ? watched(Watch::Kind::kUniqueItems, "[") : literal("[");
  return sequence({open, rest, syntax.gap(), literal("]")});
}

Expr JsonRules::object(const Shape& shape) {
  if (!has_object(shape)) return {};
  Syntax& syntax = *syntax_;
  MemberList list{.first = syntax.gap(),
                  .separator = sequence({literal(","), syntax.gap()}),
                  .end = sequence({syntax.gap(), literal("}")})};
  for (const Property& property : shape.properties) {
    list.members.push_back(
        {sequence({key(property.name), rules_[property.shape]}), property.required});
  }
  std::vector<Expr> others;
  others.reserve(shape.other_properties.size());
  for (const OtherProperties& each : shape.other_properties)
    others.push_back(other_member(shape, each));
  list.others = syntax.ebnf.rule(either(others));
  if (shape.tolerated && latitude_ == Latitude::kOpen)
    list.extras = other_member(shape, *shape.tolerated);
  if (!shape.properties.empty()) {
    return sequence({literal("{"), latitude_ == Latitude::kNarrow
                                       ? syntax.members.in_order(list)
                                       : syntax.members.in_any_order(list)});
  }
  // A key that came twice would count once, or use up a short list of names for ever.
  const Count count = entry_count(shape);
  const Expr open = count == Count{} ? literal("{") : watched(Watch::Kind::kUniqueKeys, "{");
  const Expr entries =
      count.max == 0 ? Expr()
                     : sequence({list.first, list.others,
                                 repeat(sequence({list.separator, list.others}), count.after(1))});
  return sequence({open, count.min == 0 ? maybe(entries) : entries, list.end});
}

/// A member of `object` whose name is not one of its properties'.
Expr JsonRules::other_member(const Shape& object, const OtherProperties& others) {
  Shape names = (*schema_)[others.names];
  Expr name = rules_[others.names];
  if (is_any_string(names))
    name = syntax_->strings.other_name(object.properties, quoting_, kNotInBareKeys);
  if (names.constants) {
    std::erase_if(*names.constants, [&](const Constant& constant) {
      return std::ranges::count(object.properties, unquote_json(constant.json), &Property::name) >
             0;
    });
    name = constants(names);
  }
  return sequence({name, syntax_->colon(), rules_[others.values]});
}

bool JsonRules::has_array(const Shape& shape) const {
  if ((shape.types & kArray) == 0) return false;
  const Count count = item_count(shape);
  const std::size_t needed = std::min<std::size_t>(count.min, shape.items.size());
  return count.min <= count.max &&
         std::ranges::none_of(std::span(shape.items).first(needed),
                              [&](ShapeId id) { return rules_[id].empty(); });
}

bool JsonRules::has_object(const Shape& shape) const {
  if ((shape.types & kObject) == 0) return false;
  const auto is_impossible = [&](const Property& property) {
    return property.required && rules_[property.shape].empty();
  };
  if (!shape.properties.empty()) return std::ranges::none_of(shape.properties, is_impossible);
  const auto is_possible = [&](const OtherProperties& others) {
    return !rules_[others.names].empty() && !rules_[others.values].empty();
  };
  const Count count = entry_count(shape);
  return count.min == 0 ||
         (count.min <= count.max && std::ranges::any_of(shape.other_properties, is_possible));
}

Count JsonRules::item_count(const Shape& shape) const {
  if (!shape.unique_items || shape.items.size() > 1) return shape.item_count;
  return {shape.item_count.min, std::min(shape.item_count.max, count_values(shape.items[0]))};
}

Count JsonRules::entry_count(const Shape& shape) const {
  if (shape.other_properties.size() != 1) return shape.property_count;
  return {shape.property_count.min,
          std::min(shape.property_count.max, count_values(shape.other_properties[0].names))};
}

/// How many values a shape has, if they are constants or a range of integers.
std::uint32_t JsonRules::count_values(ShapeId id) const {
  std::set<std::string_view> constants;
  long double count = 0;
  for (const Shape* leaf : schema_->leaves(id)) {
    if (leaf->constants) {
      for (const Constant& constant : *leaf->constants) constants.insert(constant.json);
      continue;
    }
    if ((leaf->types & ~(kNull | kBoolean | kInteger)) != 0) return Count::kUnbounded;
    if ((leaf->types & kNull) != 0) constants.insert("null");
    if ((leaf->types & kBoolean) != 0) constants.insert({"true", "false"});
    if ((leaf->types & kInteger) == 0) continue;
    const auto& [low, high] = std::tie(leaf->lowest, leaf->highest);
    const long double first = low.exclusive ? std::floor(low.value) + 1 : std::ceil(low.value);
    const long double last = high.exclusive ? std::ceil(high.value) - 1 : std::floor(high.value);
    count += std::max<long double>(0, last - first + 1);
  }
  return std::min<long double>(count + constants.size(), Count::kUnbounded);
}

}  // namespace thinbit::grammar
