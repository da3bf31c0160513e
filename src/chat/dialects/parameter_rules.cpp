// The masks of a call that has an element for each argument.
#include <algorithm>
#include <vector>

#include "base/error.h"
#include "chat/dialects/call_forms.h"
#include "formats/json_text.h"

namespace thinbit {
namespace {

using namespace grammar;

class ParameterRules {
 public:
  ParameterRules(Syntax& syntax, const ParameterTags& tags) : syntax_(&syntax), tags_(&tags) {}

  Expr function(const ToolRule& tool) {
    const Expr open =
        sequence({literal(tags_->name_open + tool.name + tags_->name_close), line_end()});
    const Expr close = literal(tags_->function_close);
    if (tool.input) {
      const Expr input =
          sequence({before_value(tags_->string_mark), literal(bare().opening),
                    tool.input->write(*syntax_, Quoting::kBare), literal(bare().end)});
      return sequence({open, parameter(literal("input"), input), close});
    }
    const Schema& schema = *tool.arguments;
    JsonRules json(*syntax_, schema, tool.latitude());
    std::vector<Expr> ways;
    for (const Shape* object : schema.leaves(Schema::kRoot)) {
      if (object->types == 0) continue;
      if (object->constants) fail("the XML form cannot hold its arguments to an enum of objects");
      MemberList list{.first = literal(""), .separator = literal(""), .end = close};
      for (const Property& property : object->properties) {
        const Expr value = value_of(schema, property.shape, json);
        list.members.push_back({parameter(literal(property.name), value), property.required});
      }
      const auto unlisted = [&](const OtherProperties& each) {
        const Expr name = syntax_->strings.other_name(object->properties, Quoting::kBare,
                                                      tags_->key_close.substr(0, 1));
        return parameter(name, value_of(schema, each.values, json));
      };
      for (const auto& each : object->other_properties)
        list.others = either({list.others, unlisted(each)});
      if (object->tolerated && !tool.is_demanded) list.extras = unlisted(*object->tolerated);
      ways.push_back(syntax_->members.in_any_order(list));
    }
    return sequence({open, either(ways)});
  }

 private:
  [[nodiscard]] const BareString& bare() const { return syntax_->strings.bare(); }

  Expr line_end() { return syntax_->ebnf.regex(R"(\n{0,1})"); }

  /// `value` includes the tags on each side of it.
  Expr parameter(const Expr& name, const Expr& value) {
    return sequence({literal(tags_->key_open), name, value, line_end()});
  }

  /// What lies between a key and BareString::opening.
  Expr before_value(const std::string& mark) {
    const auto shortened = [&](std::string tag) {
      if (!tags_->has_newlines) tag.pop_back();
      return literal(tag);
    };
    if (tags_->value_open.empty()) return shortened(mark + tags_->key_close);
    return sequence({literal(tags_->key_close), line_end(), shortened(tags_->value_open)});
  }

  /// A value that needs no guard, and so no newlines around it.
  Expr unguarded(const Expr& value) {
    if (!tags_->has_newlines)
      return sequence({literal(bare().opening), value, literal(bare().end)});
    return sequence({line_end(), value, line_end(), literal(tags_->value_close)});
  }

  /// Strings are written bare, and templates show the other scalars as Python prints them.
  static void list_words(const Shape& leaf, std::vector<std::string>& strings,
                         std::vector<std::string>& others) {
    for (const auto& [type, json] : leaf.constants.value_or(std::vector<Constant>{})) {
      if (type == kString) strings.push_back(unquote_json(json));
      if (type != kString) others.push_back(json);
    }
    if ((leaf.types & kNull) != 0) others.insert(others.end(), {"null", "None"});
    if ((leaf.types & kBoolean) != 0 && !leaf.constants) {
      others.insert(others.end(), {"true", "True", "false", "False"});
    }
  }

  static std::vector<Expr> literals(const std::vector<std::string>& words) {
    std::vector<Expr> ways(words.size());
    std::ranges::transform(words, ways.begin(), literal);
    return ways;
  }

  /// All of a parameter that follows its key.
  Expr value_of(const Schema& schema, ShapeId id, JsonRules& json) {
    const std::vector<const Shape*> leaves = schema.leaves(id);
    std::vector<std::string> words;
    std::vector<std::string> other_words;
    for (const Shape* leaf : leaves) list_words(*leaf, words, other_words);
    std::vector<Expr> strings{unguarded(either(literals(words)))};
    std::vector<Expr> plain = literals(other_words);
    if (tags_->string_mark.empty())
      words.insert(words.end(), other_words.begin(), other_words.end());
    std::vector<Expr> others;
    const Expr opening = syntax_->strings.plain_opening(Quoting::kBare);
    for (const Shape* leaf : leaves) {
      if (leaf->constants) continue;
      const Expr values = json.numbers_and_containers(*leaf);
      plain.push_back(values);
      others.push_back(sequence({opening, values, literal(bare().end)}));
      if ((leaf->types & kString) == 0) continue;
      if (leaf->length == Count{} && leaf->string_rules.empty()) {
        const Expr text = sequence({syntax_->strings.bare_text(true), literal(tags_->value_close)});
        strings.insert(strings.end(),
                       {tags_->has_newlines ? text : Expr(), sequence({opening, text})});
      } else {
        strings.push_back(
            sequence({syntax_->strings.strings(*leaf, Quoting::kBare, Latitude::kWide, words),
                      literal(bare().end)}));
      }
    }
    others.push_back(unguarded(either(plain)));
    return syntax_->ebnf.rule(either({sequence({before_value(tags_->string_mark), either(strings)}),
                                      sequence({before_value(tags_->json_mark), either(others)})}));
  }

  Syntax* syntax_;
  const ParameterTags* tags_;
};

}  // namespace

Expr write_parameters(Syntax& syntax, const ToolRule& tool, const ParameterTags& tags) {
  return ParameterRules(syntax, tags).function(tool);
}

}  // namespace thinbit
