// Gemma 4: <|channel>thought...<channel|> for reasoning, and <|tool_call>call:NAME{a:<|"|>x<|"|>}
// <tool_call|> for a call. Keys are bare, and strings are unescaped between two quote tokens.
#include <utility>

#include "base/ascii.h"
#include "chat/dialects/dialect.h"
#include "chat/dialects/json_repair.h"
#include "chat/dialects/reasoning_syntax.h"
#include "chat/dialects/tags.h"
#include "formats/json_text.h"

namespace thinbit {
namespace {

using namespace grammar;

constexpr const char* kBeforeName = "call:";
constexpr const char* kQuote = "<|\"|>";

/// Rewrites the strings and keys as JSON's, and leaves the rest to JsonRepair.
class Gemma4CallReader final : public CallReader {
 public:
  bool push(char byte, std::string& arguments) override {
    if (name_.empty()) {
      if (!header_.push(byte)) return false;
      if (!header_.has_ended()) return true;
      name_ = header_.label();
      if (name_.empty()) return false;
    }
    if (json_.is_in_string() && !is_quoted_ && !is_in_key_) {
      pass(byte, arguments);  // the model has written one of JSON's strings
      return true;
    }
    held_ += byte;
    while (!std::string_view(kQuote).starts_with(held_)) {
      push_text(held_[0], arguments);
      held_.erase(0, 1);
    }
    if (held_ != kQuote) return true;
    held_.clear();
    is_broken_ |= is_in_key_;
    is_quoted_ = !is_quoted_;
    pass('"', arguments);
    return true;
  }

  bool close(bool by_tag, std::string& arguments) override {
    return !is_broken() && held_.empty() && (by_tag || json_.has_ended()) && json_.close(arguments);
  }

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] bool is_in_value() const override { return json_.is_in_string() && !is_in_key_; }
  [[nodiscard]] bool is_broken() const override { return is_broken_ || json_.is_broken(); }

 private:
  void push_text(char byte, std::string& arguments) {
    if (!is_quoted_ && !is_in_key_ && json_.expects_key() && !is_one_of(byte, kSpaces) &&
        !is_one_of(byte, kNotInBareKeys)) {
      is_in_key_ = true;
      pass('"', arguments);
    }
    if (is_in_key_ && byte == ':') {
      is_in_key_ = false;
      pass('"', arguments);
    }
    is_broken_ |= is_in_key_ && is_one_of(byte, ",{}\n");
    if (!is_quoted_ && !is_in_key_) return pass(byte, arguments);
    std::string escaped;
    append_json_escaped(escaped, byte);
    for (const char each : escaped) pass(each, arguments);
  }

  void pass(char byte, std::string& arguments) {
    if (!json_.push(byte, arguments) && !is_one_of(byte, kSpaces)) is_broken_ = true;
  }

  LabelReader header_{kBeforeName, "{"};
  std::string name_;
  JsonRepair json_;
  std::string held_;  ///< the start of a quote token
  bool is_quoted_ = false;
  bool is_in_key_ = false;  ///< one without quotes
  bool is_broken_ = false;
};

Expr write_call(Syntax& syntax, const ToolRule& tool) {
  const Expr quote = literal(kQuote);
  const Expr arguments =
      tool.input
          ? sequence({literal("{input:"), quote, tool.input->write(syntax, Quoting::kBare), quote,
                      literal("}")})
          : JsonRules(syntax, *tool.arguments, tool.latitude(), Quoting::kBare)[Schema::kRoot];
  return sequence({literal(kBeforeName + tool.name), arguments});
}

}  // namespace

std::optional<Dialect> find_gemma4(const TemplateSample& sample) {
  if (!holds(sample.one_call, "<|tool_call>call:probe{")) return std::nullopt;
  return Dialect{
      .name = "gemma4",
      .open = "<|tool_call>",
      .close = "<tool_call|>",
      .inner_tags = {kQuote},
      .bare_string = {.opening = ">", .end = kQuote, .may_quote_end = false},
      .turn_ending = "<turn|>\n",
      .turn_opening = "<|turn>model\n",
      .make_reader = [](const ReplyFormat&) { return std::make_unique<Gemma4CallReader>(); },
      .write_rules = write_call};
}

std::optional<ReasoningSyntax> find_gemma4_reasoning(const TemplateSample& sample) {
  if (!holds(sample.source, "<channel|>")) return std::nullopt;
  return ReasoningSyntax{.open = "<|channel>",
                         .close = "<channel|>",
                         .label = "thought",
                         .opening = "<|channel>thought\n",
                         .ending = "\n<channel|>",
                         .ends_at_call = true,
                         .reopens = true};
}

}  // namespace thinbit
