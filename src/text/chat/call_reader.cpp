#include "text/chat/call_reader.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "text/chat/json_mender.h"
#include "text/json_text.h"

namespace thinbit {
namespace {

/// An object with a name and arguments, in either order.
class JsonCallReader final : public CallReader {
 public:
  explicit JsonCallReader(const ReplyFormat& format) : format_(&format) {}

  Step push(char byte, std::string& arguments) override {
    if (place_ == Place::kBefore) {
      if (byte == '{') place_ = Place::kKey;
      return byte == '{' || is_one_of(byte, kSpaces) ? Step::kTaken : Step::kOver;
    }
    if (place_ == Place::kAfter) return Step::kOver;
    if (!token_) {
      if (is_one_of(byte, " \t\r\n,:")) return Step::kTaken;
      if (is_one_of(byte, "}]<")) {
        place_ = Place::kAfter;
        return byte == '<' ? Step::kOver : Step::kTaken;
      }
      token_.emplace();
      streams_ = is_at_arguments() && byte == '{' && !name_.empty();
    }
    const bool taken = token_->push(byte, streams_ ? arguments : json_);
    if (token_->done()) end_token(arguments);
    return taken ? Step::kTaken : push(byte, arguments);
  }

  void close(std::string& arguments) override {
    if (token_) {
      token_->close(streams_ ? arguments : json_);
      end_token(arguments);
    }
    if (!has_arguments_) arguments += "{}";
  }

  [[nodiscard]] const std::string& name() const override { return name_; }

 private:
  enum class Place : std::uint8_t { kBefore, kKey, kValue, kAfter };

  [[nodiscard]] bool is_arguments_key() const {
    return key_ == "arguments" || key_ == "parameters";
  }
  [[nodiscard]] bool is_at_arguments() const {
    return place_ == Place::kValue && is_arguments_key() && !has_arguments_;
  }

  void end_token(std::string& arguments) {
    token_.reset();
    const std::string json = std::exchange(json_, {});
    // Without tags, only the keys and the name tell a call from an answer in JSON.
    const bool is_in_doubt = format_->tool_form == ToolForm::kBareJson && name_.empty();
    if (place_ == Place::kKey) {
      key_ = unquote_json(json);
      const bool is_foreign = key_ != "name" && key_ != "type" && !is_arguments_key();
      place_ = is_in_doubt && is_foreign ? Place::kAfter : Place::kValue;
      return;
    }
    if (is_at_arguments()) {
      has_arguments_ = true;
      if (!streams_) held_arguments_ = mend_arguments(json);
    }
    place_ = Place::kKey;
    if (key_ == "name" && name_.empty()) name_ = unquote_json(json);
    if (key_ == "name" && is_in_doubt && !format_->tools.contains(name_)) {
      name_.clear();
      place_ = Place::kAfter;
    }
    if (!name_.empty()) arguments += std::exchange(held_arguments_, {});
  }

  const ReplyFormat* format_;
  Place place_ = Place::kBefore;
  std::optional<JsonMender> token_;  ///< the key or value being read
  bool streams_ = false;             ///< whether it goes straight to the arguments, or to json_
  std::string json_;
  std::string key_;
  std::string name_;
  bool has_arguments_ = false;
  std::string held_arguments_;
};

/// Turns the text of an XML parameter into a JSON value of one of the types that it may have.
class TypedValue {
 public:
  explicit TypedValue(grammar::Types types) : types_(types) {}

  void push(char byte, std::string& json) {
    if (is_string_) return append_json_escaped(json, byte);
    if (mender_) {
      mender_->push(byte, json);
      return;
    }
    const bool starts_container = is_one_of(byte, "{[") && trim_spaces(text_).empty();
    if (starts_container && !allows(grammar::kString)) {
      mender_.emplace().push(byte, json);
      return;
    }
    text_ += byte;
    constexpr std::size_t kLongerThanConstants = 8;
    const bool is_prose =
        text_.size() > kLongerThanConstants && !is_one_of(text_[0], "{[-0123456789");
    if (types_ == grammar::kString || (is_prose && allows(grammar::kString))) begin_string(json);
  }

  void close(std::string& json) {
    if (mender_) return mender_->close(json);
    if (!is_string_) {
      const std::string_view word = json_constant(trim_spaces(text_));
      if (is_json(word) && (!allows(grammar::kString) || allows(other_type(word[0])))) {
        json += word;
        return;
      }
      begin_string(json);
    }
    json += '"';
  }

 private:
  [[nodiscard]] bool allows(grammar::Types types) const { return (types_ & types) != 0; }

  /// The type of JSON that starts so. Quotes are part of a string, not its syntax.
  static grammar::Types other_type(char first) {
    switch (first) {
      case '"':
        return 0;
      case '{':
        return grammar::kObject;
      case '[':
        return grammar::kArray;
      case 'n':
        return grammar::kNull;
      case 't':
      case 'f':
        return grammar::kBoolean;
      default:
        return grammar::kNumber;
    }
  }

  void begin_string(std::string& json) {
    is_string_ = true;
    json += '"';
    for (const char byte : text_) append_json_escaped(json, byte);
  }

  grammar::Types types_;
  std::string text_;  ///< while the type is not known
  bool is_string_ = false;
  std::optional<JsonMender> mender_;
};

class XmlCallReader final : public CallReader {
 public:
  explicit XmlCallReader(const ReplyFormat& format) : format_(&format) {}

  Step push(char byte, std::string& arguments) override {
    if (is_over_) return Step::kOver;
    if (value_) {
      push_in_value(byte, arguments);
      return Step::kTaken;
    }
    if (name_.empty()) return push_in_function_tag(byte, arguments);
    if (byte == '<') held_.clear();
    held_ += byte;
    if (byte == '>') end_tag(arguments);
    return Step::kTaken;
  }

  void close(std::string& arguments) override {
    if (value_) {
      // What is held back is a closing tag, unless it is only the start of one.
      if (held_.find(kParameterClose) == std::string::npos && held_ != "\n") {
        for (const char byte : held_) value_->push(byte, arguments);
      }
      value_->close(arguments);
    }
    arguments += '}';
  }

  [[nodiscard]] const std::string& name() const override { return name_; }

 private:
  static constexpr std::size_t kMaxSpacesBetweenTags = 32;
  static constexpr auto kTagsAfterValue =
      std::to_array({kParameterOpen, kFunctionClose, kCallClose});

  /// What lies between a tag's '=' and its '>'.
  [[nodiscard]] std::string label(std::string_view opening) const {
    const std::string_view tag = held_;
    return std::string(trim_spaces(tag.substr(opening.size(), tag.size() - opening.size() - 1)));
  }

  Step push_in_function_tag(char byte, std::string& arguments) {
    if (held_.empty() && is_one_of(byte, kSpaces)) return Step::kTaken;
    const bool fits = held_.size() < kFunctionOpen.size() ? byte == kFunctionOpen[held_.size()]
                                                          : !is_one_of(byte, "<\n");
    if (!fits) return Step::kOver;
    held_ += byte;
    if (byte != '>') return Step::kTaken;
    name_ = label(kFunctionOpen);
    if (name_.empty()) return Step::kOver;
    held_.clear();
    arguments += '{';
    return Step::kTaken;
  }

  void end_tag(std::string& arguments) {
    is_over_ = held_ == kFunctionClose || held_ == kCallClose;
    if (held_.starts_with(kParameterOpen)) {
      const std::string key = label(kParameterOpen);
      if (std::exchange(has_parameters_, true)) arguments += ',';
      arguments.append(quote_json(key)).append(1, ':');
      value_.emplace(types_of(key));
      is_at_value_start_ = true;
    }
    held_.clear();
  }

  [[nodiscard]] grammar::Types types_of(std::string_view key) const {
    const auto tool = format_->tools.find(name_);
    if (tool == format_->tools.end()) return grammar::kAnyType;
    const auto named = tool->second.named.find(key);
    return named == tool->second.named.end() ? tool->second.others : named->second;
  }

  /// Values are not escaped, so a closing tag ends one only if a tag of the call comes next.
  /// Returns as much of that tag as is held, or nothing if held_ does not start an ending.
  [[nodiscard]] std::optional<std::string_view> tag_after_value() const {
    std::string_view rest = held_;
    if (rest.starts_with('\n')) rest.remove_prefix(1);
    if (kParameterClose.starts_with(rest)) return "";
    if (!rest.starts_with(kParameterClose)) return std::nullopt;
    rest.remove_prefix(kParameterClose.size());
    const std::size_t spaces = std::min(rest.find_first_not_of(kSpaces), rest.size());
    rest.remove_prefix(spaces);
    const bool starts_tag = std::ranges::any_of(
        kTagsAfterValue, [&](std::string_view tag) { return tag.starts_with(rest); });
    if (!starts_tag || spaces > kMaxSpacesBetweenTags) return std::nullopt;
    return rest;
  }

  void push_in_value(char byte, std::string& arguments) {
    if (std::exchange(is_at_value_start_, false) && byte == '\n') return;
    held_ += byte;
    std::optional<std::string_view> tag;
    while (!(tag = tag_after_value())) {
      value_->push(held_[0], arguments);
      held_.erase(0, 1);
    }
    if (std::ranges::find(kTagsAfterValue, *tag) == kTagsAfterValue.end()) return;
    value_->close(arguments);
    value_.reset();
    held_.erase(0, held_.size() - tag->size());
    if (byte == '>') end_tag(arguments);
  }

  const ReplyFormat* format_;
  std::string name_;
  std::string held_;  ///< a tag, or what may be the end of a value
  std::optional<TypedValue> value_;
  bool is_at_value_start_ = false;
  bool has_parameters_ = false;
  bool is_over_ = false;
};

}  // namespace

std::unique_ptr<CallReader> make_call_reader(const ReplyFormat& format) {
  if (format.tool_form == ToolForm::kTaggedXml) return std::make_unique<XmlCallReader>(format);
  return std::make_unique<JsonCallReader>(format);
}

}  // namespace thinbit
