// Reads a call that has an element for each argument.
#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <utility>

#include "base/ascii.h"
#include "chat/dialects/call_forms.h"
#include "chat/dialects/json_repair.h"
#include "chat/dialects/tags.h"
#include "formats/json_text.h"

namespace thinbit {
namespace {

using namespace grammar;

/// Turns the text of a parameter into a JSON value of one of the types that it may have.
class TypedValue {
 public:
  /// `schema` is the tool's, or null if the tool is unknown.
  TypedValue(const Schema* schema, std::string name, Types types)
      : schema_(schema), name_(std::move(name)), types_(types) {}

  void push(char byte, std::string& json) {
    if (is_string_) return append_json_escaped(json, byte);
    if (!container_ && !may_be_string() && is_one_of(byte, "{[") && trim_spaces(text_).empty()) {
      container_.emplace();
    }
    if (container_) {
      has_excess_ |= !container_->push(byte, json) && !is_one_of(byte, kSpaces);
      return;
    }
    text_ += byte;
    constexpr std::size_t kLongerThanConstants = 8;
    const bool is_prose =
        text_.size() > kLongerThanConstants && !is_one_of(text_[0], "{[-0123456789");
    if (types_ == kString || (is_prose && may_be_string())) begin_string(json);
  }

  /// Returns whether the text had one reading.
  bool close(std::string& json) {
    if (container_) return !has_excess_ && container_->close(json);
    if (!is_string_) {
      const std::string_view word = json_constant(trim_spaces(text_));
      if (is_json(word) && (!may_be_string() || fits_as_json(word))) {
        json += word;
        return true;
      }
      begin_string(json);
    }
    json += '"';
    return true;
  }

 private:
  [[nodiscard]] bool may_be_string() const { return (types_ & kString) != 0; }

  /// Quotes are part of a string, not its syntax.
  [[nodiscard]] bool fits_as_json(std::string_view word) const {
    return word[0] != '"' && (schema_ == nullptr || schema_->property_allows(name_, word));
  }

  void begin_string(std::string& json) {
    is_string_ = true;
    json += '"';
    for (const char byte : text_) append_json_escaped(json, byte);
  }

  const Schema* schema_;
  std::string name_;
  Types types_;
  std::string text_;  ///< while the type is not known
  bool is_string_ = false;
  std::optional<JsonRepair> container_;
  bool has_excess_ = false;  ///< whether text follows the container
};

class ParameterCallReader final : public CallReader {
 public:
  ParameterCallReader(const ReplyFormat& format, const ParameterTags& tags)
      : format_(&format),
        tags_(&tags),
        tags_after_value_{tags.key_open, tags.function_close, format.dialect->close},
        label_(std::in_place, tags.name_open,
               tags.name_close.empty() ? std::string_view("<") : tags.name_close) {}

  bool push(char byte, std::string& arguments) override {
    if (name_.empty()) return push_in_name(byte, arguments);
    if (is_closed_) return false;
    if (is_broken_) return true;
    if (label_) {
      is_broken_ = !label_->push(byte);
      if (!is_broken_ && label_->has_ended()) end_key(arguments);
    } else if (is_in_value()) {
      push_in_value(byte, arguments);
    } else if (!held_.empty() || !is_one_of(byte, kSpaces)) {
      push_in_tag(byte);
    }
    return true;
  }

  bool close(bool by_tag, std::string& arguments) override {
    const bool has_ended = by_tag || is_closed_ || is_after_function_;
    if (is_broken_ || label_ || value_ || !held_.empty() || !has_ended) return false;
    arguments += '}';
    return true;
  }

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] bool is_in_value() const override {
    return value_ && !awaits_value_ && !is_broken_;
  }
  [[nodiscard]] bool is_broken() const override { return is_broken_; }

 private:
  static constexpr std::size_t kMaxSpacesBetweenTags = 32;

  bool push_in_name(char byte, std::string& arguments) {
    // With no tag around the name, a space before it shows that the opening tag was only mentioned.
    const bool is_unmarked = tags_->name_close.empty();
    if (!std::exchange(has_begun_, true) && is_unmarked && byte == ' ') return false;
    if (!label_->push(byte)) return false;
    if (!label_->has_ended()) return true;
    const std::string name = label_->label();
    if (name.empty() || (is_unmarked && holds(name, " "))) return false;
    name_ = name;
    label_.reset();
    if (is_unmarked) held_ = byte;
    const auto tool = format_->tools.find(name_);
    if (tool != format_->tools.end()) schema_ = tool->second.get();
    arguments += '{';
    return true;
  }

  /// Anything but a tag may be an argument in another syntax, which must not be lost.
  void push_in_tag(char byte) {
    held_ += byte;
    if (awaits_value_) {
      is_broken_ = !tags_->value_open.starts_with(held_);
      awaits_value_ = held_ != tags_->value_open;
      if (!awaits_value_) held_.clear();
      return;
    }
    is_broken_ = is_after_function_ || !starts_tag(tags_after_value_, held_);
    if (!is_broken_ && is_tag(tags_after_value_, held_)) take_tag(std::exchange(held_, {}));
  }

  void take_tag(std::string_view tag) {
    is_after_function_ = tag == tags_->function_close;
    is_closed_ = tag == format_->dialect->close;
    if (tag == tags_->key_open) label_.emplace("", tags_->key_close);
  }

  /// Takes the mark of the value's type off `key`, and returns the types that it may have.
  Types take_mark(std::string& key) const {
    const auto take = [&](const std::string& mark) {
      const bool has_mark = !mark.empty() && key.ends_with(mark);
      if (has_mark) key.resize(key.size() - mark.size());
      return has_mark;
    };
    if (take(tags_->string_mark)) return kString;
    if (take(tags_->json_mark)) return kAnyType & ~kString;
    return schema_ == nullptr ? kAnyType : schema_->property_types(key);
  }

  void end_key(std::string& arguments) {
    std::string key = label_->label();
    label_.reset();
    const Types types = take_mark(key);
    if (!given_.empty()) arguments += ',';
    given_.insert(key);
    arguments.append(quote_json(key)).append(1, ':');
    value_.emplace(schema_, key, types);
    awaits_value_ = !tags_->value_open.empty();
    skips_newline_ = tags_->has_newlines;
    recent_.assign(1, '\n');
  }

  /// Values are not escaped, so a closing tag ends one only if a tag of the call comes next.
  /// Returns as much of that tag as is held, or nothing if held_ does not start an ending.
  [[nodiscard]] std::optional<std::string_view> tag_after_value() const {
    std::string_view rest = held_;
    if (tags_->has_newlines && rest.starts_with('\n')) rest.remove_prefix(1);
    if (tags_->value_close.starts_with(rest)) return "";
    if (!rest.starts_with(tags_->value_close)) return std::nullopt;
    rest.remove_prefix(tags_->value_close.size());
    const std::size_t spaces = std::min(rest.find_first_not_of(kSpaces), rest.size());
    rest.remove_prefix(spaces);
    if (!starts_tag(tags_after_value_, rest) || spaces > kMaxSpacesBetweenTags) return std::nullopt;
    return rest;
  }

  void push_in_value(char byte, std::string& arguments) {
    if (std::exchange(skips_newline_, false) && byte == '\n') return;
    held_ += byte;
    std::optional<std::string_view> tag;
    while (!(tag = tag_after_value())) {
      value_->push(held_[0], arguments);
      watch_for_tags(held_[0]);
      held_.erase(0, 1);
    }
    if (tag->empty() || !is_tag(tags_after_value_, *tag)) return;
    is_broken_ = is_broken_ || !value_->close(arguments);
    value_.reset();
    if (!is_broken_) take_tag(*tag);
    held_.clear();
  }

  /// Whether the value so far ends with these two tags, and white space at most between them.
  [[nodiscard]] bool ends_with_tags(std::string_view first, std::string_view second) const {
    const std::string_view text = recent_;
    return !second.empty() && text.ends_with(second) &&
           trim_spaces(text.substr(0, text.size() - second.size())).ends_with(first);
  }

  /// A value that goes on with the tags of the call may just lack its closing tag.
  void watch_for_tags(char byte) {
    recent_ += byte;
    if (recent_.size() > 2 * kMaxLabelBytes) recent_.erase(0, kMaxLabelBytes);
    const Dialect& dialect = *format_->dialect;
    is_broken_ |= tags_->function_close.empty()
                      ? ends_with_tags(dialect.close, dialect.open) ||
                            ends_with_tags(dialect.close, dialect.section_close)
                      : ends_with_tags(tags_->function_close, dialect.close);
    std::string_view text = recent_;
    if (!text.ends_with(tags_->key_close)) return;
    text.remove_suffix(tags_->key_close.size());
    const std::size_t start = std::min(text.rfind('<'), text.size());
    if (!text.substr(start).starts_with(tags_->key_open)) return;
    std::string key(trim_spaces(text.substr(start + tags_->key_open.size())));
    take_mark(key);
    const bool is_awaited = schema_ != nullptr && schema_->declares(key) && !given_.contains(key);
    is_broken_ |= text.substr(0, start).ends_with('\n') || is_awaited;
  }

  const ReplyFormat* format_;
  const ParameterTags* tags_;
  std::array<std::string_view, 3> tags_after_value_;
  std::optional<LabelReader> label_;  ///< the name or a key
  const Schema* schema_ = nullptr;
  std::string name_;
  std::set<std::string> given_;  ///< the names of the parameters so far
  std::string held_;             ///< a tag, or what may be the end of a value
  std::optional<TypedValue> value_;
  std::string recent_;  ///< the end of the value so far
  bool has_begun_ = false;
  bool awaits_value_ = false;  ///< the tag that opens it has not come
  bool skips_newline_ = false;
  bool is_after_function_ = false;
  bool is_closed_ = false;
  bool is_broken_ = false;
};

}  // namespace

Dialect with_parameters(Dialect dialect, const ParameterTags& tags) {
  dialect.inner_tags = {tags.name_close, tags.function_close, tags.key_open,
                        tags.key_close,  tags.value_open,     tags.value_close};
  dialect.pads_inside = !tags.name_open.empty();
  dialect.needs_schemas = true;
  dialect.bare_string = tags.has_newlines ? BareString{"\n", "\n" + tags.value_close}
                                          : BareString{">", tags.value_close};
  dialect.make_reader = [tags](const ReplyFormat& format) {
    return std::make_unique<ParameterCallReader>(format, tags);
  };
  dialect.write_rules = [tags](Syntax& syntax, const ToolRule& tool) {
    return write_parameters(syntax, tool, tags);
  };
  return dialect;
}

}  // namespace thinbit
