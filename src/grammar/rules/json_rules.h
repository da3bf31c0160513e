#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "grammar/rules/ebnf.h"
#include "grammar/rules/member_rules.h"
#include "grammar/rules/string_rules.h"
#include "grammar/schema/schema.h"

namespace thinbit::grammar {

/// Between JSON's tokens there is nothing, a space, or a newline and at most this much indentation.
inline constexpr std::uint32_t kMaxIndent = 32;

/// A key without quotes holds none of these.
inline constexpr std::string_view kNotInBareKeys = "\"',:<[]{}";

/// One grammar while it is written.
struct Syntax {
  explicit Syntax(BareString bare) : strings(ebnf, std::move(bare)) {}

  Ebnf ebnf;
  StringRules strings;
  MemberRules members{ebnf};

  /// The white space between two of JSON's tokens.
  Expr gap();
  Expr colon();
  /// A name in quotes, and its colon.
  Expr key(std::string_view name);
};

/// The rules of a schema's values, as JSON.
///
/// XGrammar's own converter is not used, since it lets through values that break `allOf`, a keyword
/// beside `$ref`, a length beside `pattern`, or `required` in any order of properties.
class JsonRules {
 public:
  /// `syntax` and `schema` must outlive this. With Quoting::kBare, keys have no quotes, and strings
  /// stand unescaped between two of the syntax's BareString::end.
  JsonRules(Syntax& syntax, const Schema& schema, Latitude latitude,
            Quoting quoting = Quoting::kJsonString);

  /// Empty if the shape has no value.
  const Expr& operator[](ShapeId id) const { return rules_[id]; }
  /// The numbers, arrays and objects of a shape that has no alternatives or constants.
  Expr numbers_and_containers(const Shape& shape);

 private:
  Expr scalars(const Shape& shape, Types types);
  Expr constants(const Shape& shape);
  Expr bare_constant(const nlohmann::ordered_json& value);
  Expr bare_string(const Expr& opening_and_text);
  Expr key(std::string_view name);
  Expr watched(Watch::Kind kind, std::string_view bracket);
  [[nodiscard]] bool is_bare() const { return quoting_ == Quoting::kBare; }
  Expr array(const Shape& shape);
  Expr object(const Shape& shape);
  Expr other_member(const Shape& object, const OtherProperties& others);
  [[nodiscard]] bool has_array(const Shape& shape) const;
  [[nodiscard]] bool has_object(const Shape& shape) const;
  [[nodiscard]] Count item_count(const Shape& shape) const;
  [[nodiscard]] Count entry_count(const Shape& shape) const;
  [[nodiscard]] std::uint32_t count_values(ShapeId id) const;

  Syntax* syntax_;
  const Schema* schema_;
  Latitude latitude_;
  Quoting quoting_;
  std::vector<Expr> rules_;
};

}  // namespace thinbit::grammar
