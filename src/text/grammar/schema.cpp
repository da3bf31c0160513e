#include "text/grammar/schema.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/parse_number.h"
#include "formats/diagnostics.h"
#include "text/json_text.h"

namespace thinbit::grammar {
namespace {

using Json = nlohmann::ordered_json;

/// What one value must satisfy all of: schemas, and the arrays of `anyOf`s that are yet to be
/// split.
using Terms = std::vector<const Json*>;

struct Keyword {
  std::string_view name;
  Types applies_to;
  bool enforced;
};

// Any other keyword is an annotation.
constexpr auto kKeywords = std::to_array<Keyword>({
    {"type", kAnyType, true},
    {"enum", kAnyType, true},
    {"const", kAnyType, true},
    {"properties", kObject, true},
    {"required", kObject, true},
    {"additionalProperties", kObject, true},
    {"items", kArray, true},
    {"prefixItems", kArray, true},
    {"minItems", kArray, true},
    {"maxItems", kArray, true},
    {"minLength", kString, true},
    {"maxLength", kString, true},
    {"minimum", kNumber, true},
    {"maximum", kNumber, true},
    {"exclusiveMinimum", kNumber, true},
    {"exclusiveMaximum", kNumber, true},
    {"not", kAnyType, false},
    {"if", kAnyType, false},
    {"$dynamicRef", kAnyType, false},
    {"$recursiveRef", kAnyType, false},
    {"pattern", kString, false},
    {"format", kString, false},
    {"multipleOf", kNumber, false},
    {"uniqueItems", kArray, false},
    {"contains", kArray, false},
    {"unevaluatedItems", kArray, false},
    {"patternProperties", kObject, false},
    {"propertyNames", kObject, false},
    {"minProperties", kObject, false},
    {"maxProperties", kObject, false},
    {"dependencies", kObject, false},
    {"dependentRequired", kObject, false},
    {"dependentSchemas", kObject, false},
    {"unevaluatedProperties", kObject, false},
});

const Json::object_t& members(const Json& object) {
  return object.get_ref<const Json::object_t&>();
}
const Json::array_t& elements(const Json& array) { return array.get_ref<const Json::array_t&>(); }
const std::string& text(const Json& string) { return string.get_ref<const std::string&>(); }
bool is_false(const Json& json) { return json.is_boolean() && !json.get<bool>(); }

const Json* find(const Json& object, std::string_view name) {
  if (!object.is_object()) return nullptr;
  for (const auto& [key, value] : members(object)) {
    if (key == name) return &value;
  }
  return nullptr;
}

long double number(const Json& json) {
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number_unsigned()) return json.get<std::uint64_t>();
  return json.get<std::int64_t>();
}

Types type_of(const Json& value) {
  if (value.is_number()) return std::floor(number(value)) == number(value) ? kInteger : kFraction;
  if (value.is_string()) return kString;
  if (value.is_boolean()) return kBoolean;
  if (value.is_array()) return kArray;
  return value.is_object() ? kObject : kNull;
}

/// None if the name is not a type's.
Types named_type(const Json& name) {
  constexpr auto kNames = std::to_array<std::pair<std::string_view, Types>>({{"null", kNull},
                                                                             {"boolean", kBoolean},
                                                                             {"integer", kInteger},
                                                                             {"number", kNumber},
                                                                             {"string", kString},
                                                                             {"array", kArray},
                                                                             {"object", kObject}});
  for (const auto& [known, types] : kNames) {
    if (name.is_string() && text(name) == known) return types;
  }
  return 0;
}

/// Undoes the escapes of a URI's fragment, then those of a JSON pointer.
std::string unescape_step(std::string_view step) {
  std::string name;
  while (!step.empty()) {
    unsigned byte = static_cast<unsigned char>(step[0]);
    std::size_t length = 1;
    if (step.starts_with("~0") || step.starts_with("~1")) {
      byte = static_cast<unsigned char>(step[1] == '0' ? '~' : '/');
      length = 2;
    } else if (byte == '%' && step.size() >= 3) {
      length = std::from_chars(step.data() + 1, step.data() + 3, byte, 16).ptr - step.data();
    }
    name += static_cast<char>(byte);
    step.remove_prefix(length);
  }
  return name;
}

const Json* follow(const Json& root, std::string_view reference) {
  if (reference != "#" && !reference.starts_with("#/")) return nullptr;
  reference.remove_prefix(1);
  const Json* target = &root;
  while (target != nullptr && !reference.empty()) {
    const std::string_view step = reference.substr(1, reference.find('/', 1) - 1);
    reference.remove_prefix(step.size() + 1);
    const std::optional<std::size_t> index = parse_number<std::size_t>(step);
    const bool is_item = target->is_array() && index && *index < target->size();
    target = is_item ? &elements(*target)[*index] : find(*target, unescape_step(step));
  }
  return target;
}

bool is_within(const Shape& shape, const Json& value) {
  if (value.is_string()) {
    const auto length =
        std::ranges::count_if(text(value), [](char byte) { return (byte & 0xC0) != 0x80; });
    return length >= shape.length.min && length <= shape.length.max;
  }
  if (!value.is_number()) return true;
  const long double x = number(value);
  return (shape.lowest.exclusive ? x > shape.lowest.value : x >= shape.lowest.value) &&
         (shape.highest.exclusive ? x < shape.highest.value : x <= shape.highest.value);
}

/// Makes a shape for each set of terms that a value can be under. It works from a list, not by
/// recursion, since references can chain to any length.
class Reader {
 public:
  Reader(const Json& root, std::string_view source, bool strict)
      : root_(&root), source_(source), strict_(strict) {}

  std::vector<Shape> read(Types root_types) {
    shape_of({root_}, {}, root_types);
    std::vector<Shape> shapes;
    while (shapes.size() < jobs_.size()) {
      const auto& [terms, types] = *jobs_[shapes.size()];
      const auto choice = std::ranges::find_if(terms, &Json::is_array);
      shapes.push_back(choice == terms.end() ? combine(terms, types)
                                             : split(terms, *choice, types));
    }
    return shapes;
  }

 private:
  using Job = std::pair<Terms, Types>;

  void relax(std::string_view keyword, std::string_view why = "") const {
    if (strict_) fail("{} is strict, but '{}' cannot be enforced{}", source_, keyword, why);
  }
  void malformed(std::string_view keyword) const { relax(keyword, ": its value is malformed"); }

  void spend(std::size_t work) {
    work_ += work;
    if (work_ > kMaxSchemaWork) {
      fail("{} is too complex: its parts combine in more than {} ways", source_, kMaxSchemaWork);
    }
  }

  /// A keyword's value, if it is there and of the right type.
  const Json* get(const Json& schema, std::string_view keyword, Types types) const {
    const Json* value = find(schema, keyword);
    if (value == nullptr || (type_of(*value) & types) != 0) return value;
    malformed(keyword);
    return nullptr;
  }

  /// The shape of values that meet `terms` and each of `schemas`.
  ShapeId shape_of(Terms schemas, Terms terms = {}, Types types = kAnyType) {
    const auto add = [&](const Json* term) {
      spend(1 + (terms.size() / 8));
      if (std::ranges::find(terms, term) == terms.end()) terms.push_back(term);
    };
    std::set<const Json*> seen;
    for (std::size_t i = 0; i < schemas.size(); ++i) {
      const Json& schema = *schemas[i];
      spend(1 + (schema.size() / 8));
      if (is_false(schema)) types = 0;
      if (!schema.is_object() && !schema.is_boolean()) relax(schema.type_name(), " as a schema");
      if (!schema.is_object() || !seen.insert(&schema).second) continue;
      if (std::ranges::any_of(kKeywords, [&](const Keyword& k) { return find(schema, k.name); })) {
        add(&schema);
      }
      if (const Json* reference = get(schema, "$ref", kString)) {
        const Json* target = follow(*root_, text(*reference));
        if (target != nullptr) {
          schemas.push_back(target);
        } else {
          relax("$ref", fmt::format(": '{}' is not in the schema", printable(text(*reference))));
        }
      }
      if (const Json* all = get(schema, "allOf", kArray)) {
        for (const Json& each : elements(*all)) schemas.push_back(&each);
      }
      for (const std::string_view keyword : {"anyOf", "oneOf"}) {
        if (const Json* choice = get(schema, keyword, kArray)) add(choice);
      }
    }
    const auto [entry, is_new] = ids_.try_emplace({std::move(terms), types}, jobs_.size());
    if (is_new) jobs_.push_back(&entry->first);
    return entry->second;
  }

  Shape split(Terms terms, const Json* choice, Types types) {
    std::erase(terms, choice);
    Shape shape;
    for (const Json& each : elements(*choice)) {
      shape.alternatives.push_back(shape_of({&each}, terms, types));
    }
    return shape;
  }

  Shape combine(const Terms& terms, Types types) {
    Shape shape{.types = types};
    Types hinted = 0;
    bool is_typed = types != kAnyType;
    for (const Json* term : terms) {
      is_typed |= narrow_types(*term, shape.types);
      narrow_count(*term, "minLength", "maxLength", shape.length);
      narrow_count(*term, "minItems", "maxItems", shape.item_count);
      narrow_bound(*term, "minimum", "exclusiveMinimum", 1, shape.lowest);
      narrow_bound(*term, "maximum", "exclusiveMaximum", -1, shape.highest);
    }
    for (const Json* term : terms) {
      for (const Keyword& keyword : kKeywords) {
        const Json* value = find(*term, keyword.name);
        if (value == nullptr || (keyword.applies_to & shape.types) == 0) continue;
        if (keyword.applies_to != kAnyType) hinted |= keyword.applies_to;
        const bool is_idle = keyword.name == "uniqueItems" && is_false(*value);
        if (!keyword.enforced && !is_idle) relax(keyword.name);
      }
    }
    if (list_constants(terms, shape)) {
      if ((hinted & shape.types & (kArray | kObject)) != 0) {
        relax("enum", " beside keywords for the inside of its values");
      }
      return shape;
    }
    // Whoever gives properties and no type means an object.
    if (!is_typed && hinted != 0) shape.types &= hinted;
    if ((shape.types & kArray) != 0) list_items(terms, shape);
    if ((shape.types & kObject) != 0) list_properties(terms, shape);
    return shape;
  }

  bool narrow_types(const Json& schema, Types& types) const {
    const Json* names = find(schema, "type");
    if (names == nullptr) return false;
    Types named = named_type(*names);
    if (names->is_array()) {
      for (const Json& name : elements(*names)) named |= named_type(name);
    }
    if (named == 0) malformed("type");
    if (named != 0) types &= named;
    return named != 0;
  }

  void narrow_count(const Json& schema, std::string_view min, std::string_view max,
                    Count& count) const {
    const auto read = [&](std::string_view keyword, std::uint32_t otherwise) {
      const Json* value = get(schema, keyword, kInteger);
      if (value == nullptr) return otherwise;
      return static_cast<std::uint32_t>(
          std::clamp<long double>(number(*value), 0, Count::kUnbounded));
    };
    count = {std::max(count.min, read(min, 0)), std::min(count.max, read(max, count.max))};
  }

  /// `inward` is the sign of a step from the bound into the range.
  void narrow_bound(const Json& schema, std::string_view inclusive, std::string_view exclusive,
                    int inward, Bound& bound) const {
    const auto narrow = [&](long double value, bool is_exclusive) {
      if (value == bound.value) bound.exclusive |= is_exclusive;
      if (value * inward > bound.value * inward) bound = {value, is_exclusive};
    };
    const Json* open = get(schema, exclusive, kNumber | kBoolean);  // draft 4 has a flag here
    if (open != nullptr && open->is_number()) narrow(number(*open), true);
    if (const Json* closed = get(schema, inclusive, kNumber)) {
      narrow(number(*closed), open != nullptr && open->is_boolean() && !is_false(*open));
    }
  }

  bool list_constants(const Terms& terms, Shape& shape) {
    const auto keep_only = [&](const Terms& values) {
      spend(values.size());
      std::set<std::string> earlier;
      if (shape.constants) {
        for (const Constant& constant : *shape.constants) earlier.insert(constant.json);
      }
      std::vector<Constant> kept;
      for (const Json* value : values) {
        if ((type_of(*value) & shape.types) == 0 || !is_within(shape, *value)) continue;
        std::string json = value->dump();
        spend(json.size() / 16);
        if (shape.constants && !earlier.contains(json)) continue;
        kept.push_back({type_of(*value), std::move(json)});
      }
      shape.constants = std::move(kept);
    };
    for (const Json* term : terms) {
      if (const Json* value = find(*term, "const")) keep_only({value});
      if (const Json* list = get(*term, "enum", kArray)) {
        Terms values;
        for (const Json& value : elements(*list)) values.push_back(&value);
        keep_only(values);
      }
    }
    if (!shape.constants) return false;
    shape.types = 0;
    for (const Constant& constant : *shape.constants) shape.types |= constant.type;
    return true;
  }

  void list_items(const Terms& terms, Shape& shape) {
    for (bool more = true; more;) {
      more = false;
      Terms schemas;
      spend(terms.size());
      for (const Json* term : terms) {
        const Json* prefix = get(*term, "prefixItems", kArray);
        const Json* item = find(*term, "items");
        if (item != nullptr && item->is_array()) {  // a tuple as drafts before 2020 write it
          prefix = std::exchange(item, find(*term, "additionalItems"));
        }
        if (prefix != nullptr && shape.items.size() < prefix->size()) {
          item = &elements(*prefix)[shape.items.size()];
          more = true;
        }
        if (item != nullptr) schemas.push_back(item);
      }
      shape.items.push_back(shape_of(std::move(schemas)));
    }
  }

  void list_properties(const Terms& terms, Shape& shape) {
    std::map<std::string_view, std::size_t> positions;
    const auto declare = [&](const std::string& name) -> Property& {
      spend(terms.size() + (name.size() / 16));
      const auto [entry, is_new] = positions.try_emplace(name, shape.properties.size());
      if (is_new) shape.properties.push_back({.name = name});
      return shape.properties[entry->second];
    };
    bool lists_properties = false;
    bool invites_others = false;
    for (const Json* term : terms) {
      if (const Json* properties = get(*term, "properties", kObject)) {
        lists_properties = true;
        spend(properties->size() * properties->size() / 256);  // each is found by a linear search
        for (const auto& member : members(*properties)) declare(member.first);
      }
      invites_others |= find(*term, "additionalProperties") != nullptr ||
                        find(*term, "patternProperties") != nullptr;
    }
    for (const Json* term : terms) {
      const Json* required = get(*term, "required", kArray);
      if (required == nullptr) continue;
      for (const Json& name : elements(*required)) {
        if (name.is_string()) declare(text(name)).required = true;
        if (!name.is_string()) malformed("required");
      }
    }
    for (Property& property : shape.properties) {
      property.shape = shape_of(property_schemas(terms, &property.name));
    }
    if (lists_properties && !invites_others) return;
    const Terms others = property_schemas(terms, nullptr);
    if (std::ranges::none_of(others, [](const Json* each) { return is_false(*each); })) {
      shape.other_properties = shape_of(others);
    }
  }

  /// What each term asks of the property `name`, or without one, of those that it does not list.
  static Terms property_schemas(const Terms& terms, const std::string* name) {
    Terms schemas;
    for (const Json* term : terms) {
      const Json* listed = name == nullptr ? nullptr : find(*term, "properties");
      const Json* schema = listed == nullptr ? nullptr : find(*listed, *name);
      // With patterns ignored, there is no telling which properties are additional.
      if (schema == nullptr && find(*term, "patternProperties") == nullptr) {
        schema = find(*term, "additionalProperties");
      }
      if (schema != nullptr) schemas.push_back(schema);
    }
    return schemas;
  }

  const Json* root_;
  std::string_view source_;
  bool strict_;
  std::size_t work_ = 0;
  std::map<Job, ShapeId> ids_;
  std::vector<const Job*> jobs_;  ///< by id
};

}  // namespace

Schema::Schema(std::string_view json, std::string_view source, bool strict, Types root_types) {
  if (json.size() > kMaxSchemaBytes) {
    fail("{} has {} bytes; the limit is {}", source, json.size(), kMaxSchemaBytes);
  }
  const Json root = parse_ordered_json(json, source);
  if (!root.is_object() && !root.is_boolean()) fail("{} must be a JSON object", source);
  shapes_ = Reader(root, source, strict).read(root_types);
}

std::vector<const Shape*> Schema::leaves(ShapeId id) const {
  std::vector<const Shape*> found;
  std::set<ShapeId> seen{id};
  for (std::vector<ShapeId> pending{id}; !pending.empty();) {
    const Shape& shape = shapes_[pending.back()];
    pending.pop_back();
    if (shape.alternatives.empty()) found.push_back(&shape);
    for (const ShapeId alternative : shape.alternatives) {
      if (seen.insert(alternative).second) pending.push_back(alternative);
    }
  }
  return found;
}

Types Schema::types(ShapeId id) const {
  Types all = 0;
  for (const Shape* leaf : leaves(id)) all |= leaf->types;
  return all;
}

}  // namespace thinbit::grammar
