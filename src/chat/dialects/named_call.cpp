// A call that is a name, and then its arguments as a JSON object.
#include <optional>
#include <utility>

#include "base/ascii.h"
#include "chat/dialects/call_forms.h"
#include "chat/dialects/json_repair.h"
#include "chat/dialects/tags.h"

namespace thinbit {
namespace {

using namespace grammar;

class NamedCallReader final : public CallReader {
 public:
  /// `tags` must outlive this. Without a closing tag, the call ends with its line.
  NamedCallReader(const NamedCallTags& tags, bool has_closing_tag)
      : header_(std::in_place, tags.before_name, tags.before_arguments),
        before_id_(tags.before_id),
        owed_(tags.after_arguments),
        ends_with_line_(!has_closing_tag) {}
  explicit NamedCallReader(std::string name) : name_(std::move(name)) {}

  bool push(char byte, std::string& arguments) override {
    if (name_.empty()) return push_in_header(byte);
    const bool is_space = is_one_of(byte, kSpaces);
    if (is_broken_ || (!has_begun_ && is_space)) return true;
    is_broken_ = !std::exchange(has_begun_, true) && byte != '{';
    if (is_broken_ || json_.push(byte, arguments)) return true;
    // Prose on the same line may be the rest of a string that seemed to end the call.
    if (byte == '\n' && ends_with_line_) return false;
    if (is_space) return true;
    is_broken_ = !owed_.starts_with(byte);
    if (!is_broken_) owed_.remove_prefix(1);
    return true;
  }

  bool close(bool by_tag, std::string& arguments) override {
    if (is_broken_) return false;
    if (has_begun_) return (by_tag || json_.has_ended()) && json_.close(arguments);
    if (by_tag) arguments += "{}";
    return by_tag;
  }

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] bool is_in_value() const override { return json_.is_in_string(); }
  [[nodiscard]] bool is_broken() const override { return is_broken_ || json_.is_broken(); }

 private:
  bool push_in_header(char byte) {
    if (!header_->push(byte)) return false;
    if (!header_->has_ended()) return true;
    std::string label = header_->label();
    if (!before_id_.empty()) label = label.substr(0, label.rfind(before_id_));
    if (label.find_first_of(kSpaces) == std::string::npos) name_ = label;
    return !name_.empty();
  }

  std::optional<LabelReader> header_;
  std::string_view before_id_;
  std::string_view owed_;  ///< what is still to come after the arguments
  bool ends_with_line_ = false;
  std::string name_;
  JsonRepair json_;
  bool has_begun_ = false;
  bool is_broken_ = false;
};

Expr write_named_call(Syntax& syntax, const ToolRule& tool, const NamedCallTags& tags) {
  const Expr id = tags.before_id.empty()
                      ? Expr()
                      : sequence({literal(tags.before_id), syntax.ebnf.regex("[0-9A-Za-z]{1,32}")});
  // What has an end is a fence, which has lines of its own.
  const Expr line_end = literal(tags.after_arguments.empty() ? "" : "\n");
  return sequence({literal(tags.before_name + tool.name), maybe(id), line_end,
                   literal(tags.before_arguments), line_end, write_json_arguments(syntax, tool),
                   line_end, literal(tags.after_arguments)});
}

}  // namespace

std::unique_ptr<CallReader> make_arguments_reader(std::string name) {
  return std::make_unique<NamedCallReader>(std::move(name));
}

Dialect with_named_call(Dialect dialect, const NamedCallTags& tags) {
  dialect.inner_tags = {tags.before_name, tags.before_id, tags.before_arguments};
  dialect.make_reader = [tags](const ReplyFormat& format) {
    return std::make_unique<NamedCallReader>(tags, !format.dialect->close.empty());
  };
  dialect.write_rules = [tags](Syntax& syntax, const ToolRule& tool) {
    return write_named_call(syntax, tool, tags);
  };
  return dialect;
}

}  // namespace thinbit
