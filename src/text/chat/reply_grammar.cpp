#include "text/chat/reply_grammar.h"

#include <string_view>

#include "base/error.h"
#include "text/grammar/json_rules.h"
#include "text/json_text.h"

namespace thinbit {
namespace {

using grammar::byte_range;
using grammar::byte_set;
using grammar::ByteSet;
using grammar::Count;
using grammar::Grammar;
using grammar::NodeId;
using grammar::Schema;
using grammar::Shape;

constexpr NodeId kReturn = Grammar::kReturn;
constexpr NodeId kEnd = Grammar::kEnd;
constexpr NodeId kNothing = Grammar::kNothing;

class ReplySyntax {
 public:
  ReplySyntax(Grammar& grammar, const AnswerChoices& choices)
      : grammar_(&grammar), choices_(&choices), json_(grammar) {}

  NodeId reply(ReasoningState reasoning) {
    Grammar& g = *grammar_;
    const NodeId after = answer();
    if (reasoning == ReasoningState::kClosed) return after;
    const NodeId rest = g.call(text_without(kThinkClose), g.literal(kThinkClose, after));
    if (reasoning == ReasoningState::kOpen) return rest;
    return g.either(after, lead(g.literal(kThinkOpen, rest)));
  }

 private:
  NodeId answer() {
    Grammar& g = *grammar_;
    const NodeId called = calls();
    if (!choices_->allows_content) return lead(called);
    if (choices_->content) {
      return lead(g.either(called, g.call(json_.shapes(*choices_->content)[Schema::kRoot], kEnd)));
    }
    if (choices_->tool_form != ToolForm::kBareJson) {
      return g.call(text_without(kCallOpen), g.either(called, kEnd));
    }
    const NodeId start = g.declare();
    const NodeId prose = character(byte_set(kSpaces) | byte_set("{"), g.call(any_text(), kEnd));
    return g.define(start, g.any_of({g.bytes(byte_set(kSpaces), start), prose, called, kEnd}));
  }

  /// Room for the blank line after reasoning.
  NodeId lead(NodeId next) {
    Grammar& g = *grammar_;
    const ByteSet spaces = byte_set(" \n");
    return g.either(next, g.bytes(spaces, g.either(next, g.bytes(spaces, next))));
  }

  NodeId character(const ByteSet& excluded, NodeId next) {
    return grammar_->either(grammar_->bytes(byte_range(0, 0x7F) & ~excluded, next),
                            json_.wide_character(next));
  }

  NodeId any_text() {
    Grammar& g = *grammar_;
    const NodeId loop = g.declare();
    return g.define(loop, g.plain_text({}, g.either(character({}, loop), kReturn)));
  }

  /// A rule for text that does not hold `tag`. With `may_quote`, it may where no other tag is next.
  NodeId text_without(std::string_view tag, Count length = {}, bool may_quote = false) {
    Grammar& g = *grammar_;
    const NodeId leave = g.enough(length, kReturn);
    const auto state = [&](NodeId ways) { return g.either(g.count(length, ways), leave); };
    const NodeId clear = g.declare();
    const NodeId opened = g.declare();

    NodeId matched = kNothing;
    if (may_quote) {
      matched = g.declare();
      g.define(matched, state(g.either(g.bytes(byte_set(kSpaces), matched),
                                       character(byte_set(kSpaces) | byte_set("<"), clear))));
    }
    const NodeId reopen = g.literal("<", opened);
    for (std::size_t at = tag.size() - 1; at > 0; --at) {
      const ByteSet awaited = byte_set(tag.substr(at, 1));
      matched = state(
          g.any_of({g.bytes(awaited, matched), reopen, character(awaited | byte_set("<"), clear)}));
    }
    g.define(opened, matched);
    return g.define(clear,
                    g.plain_text(length, state(g.either(reopen, character(byte_set("<"), clear)))));
  }

  NodeId calls() {
    Grammar& g = *grammar_;
    NodeId call = kNothing;
    for (const ToolSchema& tool : choices_->tools) call = g.either(call, one_call(tool));
    const bool is_bare = choices_->tool_form == ToolForm::kBareJson;
    const Count more{0, choices_->single_call ? 0 : kMaxMaskedCalls - 1};
    const NodeId rest = g.declare();
    const NodeId another = g.call(call, rest);
    const NodeId separated =
        g.either(g.literal("\n", another), is_bare ? g.literal("; ", another) : kNothing);
    g.define(rest, g.either(kEnd, g.count(more, separated)));
    return another;
  }

  NodeId one_call(const ToolSchema& tool) {
    Grammar& g = *grammar_;
    const std::vector<NodeId> rules = json_.shapes(tool.arguments);
    if (choices_->tool_form == ToolForm::kBareJson) {
      return json_call(tool.name, "parameters", rules[Schema::kRoot], kReturn);
    }
    const NodeId close = g.literal("\n", g.literal(kCallClose, kReturn));
    const NodeId body = choices_->tool_form == ToolForm::kTaggedJson
                            ? json_call(tool.name, "arguments", rules[Schema::kRoot], close)
                            : xml_call(tool, rules, close);
    return g.literal(kCallOpen, g.literal("\n", body));
  }

  NodeId json_call(std::string_view name, std::string_view key, NodeId arguments, NodeId next) {
    Grammar& g = *grammar_;
    const NodeId second = json_.key(key, g.call(arguments, json_.gap(g.literal("}", next))));
    const NodeId first = json_.key("name", g.literal(quote_json(name) + ",", json_.gap(second)));
    return g.literal("{", json_.gap(first));
  }

  NodeId xml_call(const ToolSchema& tool, const std::vector<NodeId>& rules, NodeId next) {
    Grammar& g = *grammar_;
    const Schema& schema = tool.arguments;
    const NodeId close = g.literal(kFunctionClose, next);
    const auto after_name = [&](grammar::ShapeId shape, NodeId rest) {
      const NodeId end = g.literal("\n", g.literal(kParameterClose, g.literal("\n", rest)));
      return g.literal(">\n", g.call(xml_value(schema, shape, rules), end));
    };
    NodeId parameters = kNothing;
    for (const Shape* object : schema.leaves(Schema::kRoot)) {
      if (object->types == 0) continue;
      if (object->constants) fail("the XML form cannot hold '{}' to an enum of objects", tool.name);
      NodeId rest = close;
      if (object->properties.empty() && object->other_properties) {
        rest = g.declare();
        const NodeId name = g.declare();
        const NodeId letter = g.bytes(byte_range('!', '~') & ~byte_set("<>"), name);
        g.define(name, g.either(letter, after_name(*object->other_properties, rest)));
        g.define(rest, g.either(close, g.literal(kParameterOpen, letter)));
      }
      for (std::size_t i = object->properties.size(); i-- > 0;) {
        const grammar::Property& property = object->properties[i];
        const NodeId given =
            g.literal(kParameterOpen, g.literal(property.name, after_name(property.shape, rest)));
        rest = g.either(given, property.required ? kNothing : rest);
      }
      parameters = g.either(parameters, rest);
    }
    return g.literal(kFunctionOpen, g.literal(tool.name + ">\n", parameters));
  }

  /// Strings are written bare. Templates show the other scalars as Python prints them.
  NodeId xml_value(const Schema& schema, grammar::ShapeId id, const std::vector<NodeId>& rules) {
    Grammar& g = *grammar_;
    std::vector<NodeId> ways;
    const auto add = [&](std::string_view text) { ways.push_back(g.literal(text, kReturn)); };
    for (const Shape* leaf : schema.leaves(id)) {
      if (leaf->constants) {
        for (const auto& [type, json] : *leaf->constants) {
          add(type == grammar::kString ? unquote_json(json) : json);
        }
        continue;
      }
      if ((leaf->types & grammar::kString) != 0) ways.push_back(xml_string(leaf->length));
      if ((leaf->types & grammar::kNull) != 0) add("None");
      if ((leaf->types & grammar::kBoolean) != 0) {
        add("True");
        add("False");
      }
      Shape others = *leaf;
      others.types &= ~grammar::kString;
      ways.push_back(json_.value(others, rules));
    }
    return g.any_of(ways);
  }

  NodeId xml_string(Count length) {
    if (length != Count{}) return text_without(kParameterClose, length, true);
    if (any_xml_string_ == kNothing) any_xml_string_ = text_without(kParameterClose, {}, true);
    return any_xml_string_;
  }

  Grammar* grammar_;
  const AnswerChoices* choices_;
  grammar::JsonRules json_;
  NodeId any_xml_string_ = kNothing;
};

}  // namespace

Grammar make_reply_grammar(ReasoningState reasoning, const AnswerChoices& choices,
                           const ByteSet& writable) {
  Grammar grammar;
  if (!grammar.finish(ReplySyntax(grammar, choices).reply(reasoning), writable)) {
    fail("nothing that this model can write satisfies the schema of {}",
         choices.allows_content ? "the response format" : "a tool that it must call");
  }
  return grammar;
}

}  // namespace thinbit
