#include "chat/constraints/reply_grammar.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "chat/dialects/reasoning_syntax.h"
#include "formats/diagnostics.h"

namespace thinbit {
namespace {

using namespace grammar;

class ReplySyntax {
 public:
  ReplySyntax(const ReasoningSyntax* reasoning, const AnswerChoices& choices)
      : reasoning_(reasoning),
        choices_(&choices),
        dialect_(choices.dialect.get()),
        syntax_(dialect_ == nullptr ? BareString() : dialect_->bare_string) {}

  Grammar compile(ReasoningState reasoning, std::shared_ptr<const Compiler> compiler,
                  const CacheScope& scope) && {
    const Expr root = has_messages() ? messages(reasoning) : reply(reasoning);
    if (root.empty()) {
      fail("nothing satisfies {}", choices_->allows_content
                                       ? "the response format"
                                       : "the schema of a tool that must be called");
    }
    std::vector<Watch> watches = std::move(syntax_.strings).finish();
    auto rules = compiler->compile(std::move(syntax_.ebnf).finish(root), scope);
    return {std::move(compiler), std::move(rules), std::move(watches)};
  }

 private:
  [[nodiscard]] bool has_messages() const { return reasoning_ != nullptr && reasoning_->messages; }

  Expr reply(ReasoningState state) {
    const Expr called = syntax_.ebnf.rule(calls());
    const Expr answered = syntax_.ebnf.rule(answer(called));
    Expr direct = sequence({maybe(choices_->drops_first_space ? literal(" ") : Expr()), answered});
    if (state == ReasoningState::kClosed) return direct;
    std::vector<std::string> ends{reasoning_->close};
    const bool ends_at_call = reasoning_->ends_at_call && dialect_ != nullptr;
    if (ends_at_call) ends.push_back(dialect_->opening());
    const Expr closed =
        sequence({literal(reasoning_->close), syntax_.ebnf.regex(R"(\n{0,2})"), answered});
    Expr rest = sequence(
        {syntax_.ebnf.text_without(ends), either({closed, ends_at_call ? called : Expr()})});
    if (state == ReasoningState::kOpen) return rest;
    return either({direct, sequence({lead(), literal(reasoning_->open), rest})});
  }

  /// At most one message of reasoning, and then an answer, or calls with any preamble.
  Expr messages(ReasoningState state) {
    const MessageSyntax& messages = *reasoning_->messages;
    const std::vector<std::string_view> markers = reasoning_->markers();
    const std::vector<std::string> ends(markers.begin(), markers.end());
    Expr body;
    if (choices_->allows_content)
      body = choices_->content ? content(*choices_->content) : prose(ends);
    if (state == ReasoningState::kClosed) return body;

    std::vector<Expr> headers(messages.answer_headers.size());
    std::ranges::transform(messages.answer_headers, headers.begin(), literal);
    const Expr next = literal(reasoning_->ending);
    const Expr call = syntax_.ebnf.rule(any_tool([&](const ToolRule& tool) {
      return sequence({messages.write_call_header(tool.name),
                       in_section(in_tags(dialect_->write_rules(syntax_, tool)))});
    }));
    const Expr preamble =
        choices_->content ? Expr() : sequence({literal(messages.preamble_header), body, next});
    const Expr answered = syntax_.ebnf.rule(either(
        {sequence({either(headers), body}), sequence({maybe(preamble), repeated(call, next)})}));
    Expr rest = sequence({syntax_.ebnf.text_without(ends), next, answered});
    if (state == ReasoningState::kOpen) return rest;
    return either({answered, sequence({literal(reasoning_->open), rest})});
  }

  Expr answer(const Expr& called) {
    if (!choices_->allows_content) return sequence({lead(), called});
    if (choices_->content) return either({sequence({lead(), called}), content(*choices_->content)});
    if (dialect_ == nullptr || !dialect_->is_bare) return sequence({prose({}), maybe(called)});
    const Expr text = sequence({R"([^ \t\r\n{])", prose({})});
    return sequence({R"([ \t\r\n]*)", maybe(either({text, called}))});
  }

  /// Any text that begins no call, and holds none of `ends`.
  Expr prose(std::vector<std::string> ends) {
    for (std::size_t i = 0; dialect_ != nullptr && i < Dialect::kOpeningTags; ++i) {
      if (!dialect_->tags()[i].empty()) ends.emplace_back(dialect_->tags()[i]);
    }
    return syntax_.ebnf.text_without(ends);
  }

  Expr lead() { return syntax_.ebnf.regex(R"([ \n]{0,2})"); }

  Expr line_end() { return syntax_.ebnf.regex(R"(\n{0,1})"); }

  Expr content(const TextRule& rule) {
    if (!rule.schema()) return rule.write(syntax_, Quoting::kBare);
    const Latitude latitude = choices_->begun_content.empty() ? Latitude::kNarrow : Latitude::kWide;
    return sequence({lead(), JsonRules(syntax_, *rule.schema(), latitude)[Schema::kRoot]});
  }

  template <class Write>
  Expr any_tool(const Write& write) {
    std::vector<Expr> ways;
    ways.reserve(choices_->tools.size());
    for (const ToolRule& tool : choices_->tools) {
      ways.push_back(
          within(fmt::format("the tool '{}'", printable(tool.name)), [&] { return write(tool); }));
    }
    return either(ways);
  }

  Expr calls() {
    if (choices_->tools.empty()) return {};
    const Expr inside = syntax_.ebnf.rule(
        any_tool([&](const ToolRule& tool) { return dialect_->write_rules(syntax_, tool); }));
    const Expr separator = dialect_->is_list ? sequence({literal(","), syntax_.gap()})
                                             : either({syntax_.ebnf.regex(R"(\n{0,2})"),
                                                       dialect_->is_bare ? literal("; ") : Expr()});
    return in_section(repeated(syntax_.ebnf.rule(in_tags(inside)), separator));
  }

  Expr repeated(const Expr& call, const Expr& separator) {
    const Count more{0, choices_->single_call ? 0 : kMaxMaskedCalls - 1};
    return sequence({call, repeat(sequence({separator, call}), more)});
  }

  Expr in_tags(const Expr& inside) {
    if (dialect_->open.empty()) return inside;
    // After a sentence, a model may leave out the opening tag.
    const bool may_omit =
        !dialect_->inner_open.empty() && choices_->allows_content && !choices_->content;
    const Expr open =
        sequence({literal(dialect_->open), dialect_->pads_inside ? line_end() : literal("")});
    const Expr close =
        dialect_->close.empty() ? literal("") : sequence({line_end(), literal(dialect_->close)});
    return sequence({may_omit ? maybe(open) : open, inside, close});
  }

  Expr in_section(const Expr& calls) {
    if (dialect_->section_open.empty()) return calls;
    const Expr gap = syntax_.gap();
    const Expr inside =
        dialect_->is_list ? sequence({literal("["), gap, calls, gap, literal("]")}) : calls;
    const Expr close = dialect_->section_close.empty()
                           ? literal("")
                           : sequence({line_end(), literal(dialect_->section_close)});
    return sequence({literal(dialect_->section_open), gap, inside, close});
  }

  const ReasoningSyntax* reasoning_;
  const AnswerChoices* choices_;
  const Dialect* dialect_;
  Syntax syntax_;
};

}  // namespace

grammar::Grammar make_reply_grammar(const ReplyFormat& format, const AnswerChoices& choices,
                                    std::shared_ptr<const grammar::Compiler> compiler,
                                    const CacheScope& scope) {
  return ReplySyntax(format.reasoning_syntax.get(), choices)
      .compile(format.reasoning, std::move(compiler), scope);
}

}  // namespace thinbit
