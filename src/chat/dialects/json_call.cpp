// A call that is one JSON object.
#include <cstdint>
#include <optional>
#include <utility>

#include "base/ascii.h"
#include "chat/dialects/call_forms.h"
#include "chat/dialects/json_repair.h"
#include "formats/json_text.h"

namespace thinbit {
namespace {

using namespace grammar;

/// An object with a name and arguments, in either order.
class JsonCallReader final : public CallReader {
 public:
  JsonCallReader(const ReplyFormat& format, const CallKeys& keys)
      : format_(&format), keys_(&keys) {}

  bool push(char byte, std::string& arguments) override {
    if (reads_token_) {
      const bool taken = token().push(byte, streams() ? arguments : text_);
      if (token().has_ended()) end_token();
      if (taken && !(is_broken() && name_.empty())) return true;
    }
    if (place_ == Place::kAfter && format_->dialect->close.empty()) {
      // Prose on the same line may be the rest of a string that seemed to end the call.
      if (is_one_of(byte, format_->dialect->is_list ? "\n{]" : "\n{")) return false;
      if (is_one_of(byte, ";,")) return true;
    }
    if (!is_broken() && !is_one_of(byte, kSpaces)) push_punctuation(byte, arguments);
    return !is_broken() || !name_.empty();
  }

  bool close(bool by_tag, std::string& arguments) override {
    if (reads_token_ && streams()) return by_tag && streamed_->close(arguments);
    if (reads_token_ || (place_ != Place::kAfter && place_ != Place::kComma)) return false;
    if (streamed_) return streamed_->close(arguments);
    // Without an end, arguments may have been next.
    if (!whole_arguments_ && !by_tag && place_ != Place::kAfter) return false;
    arguments += whole_arguments_.value_or("{}");
    return true;
  }

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] bool is_in_value() const override { return reads_token_ && token().is_in_string(); }
  [[nodiscard]] bool is_broken() const override {
    return place_ == Place::kBroken || (reads_token_ && token().is_broken());
  }

 private:
  enum class Place : std::uint8_t {
    kBefore,
    kKey,
    kColon,
    kValue,
    kStreamedValue,
    kComma,
    kAfter,
    kBroken,
  };

  [[nodiscard]] bool streams() const { return place_ == Place::kStreamedValue; }
  [[nodiscard]] bool is_arguments_key() const {
    return key_ == keys_->arguments || key_ == "arguments" || key_ == "parameters";
  }
  JsonRepair& token() { return streams() ? *streamed_ : token_; }
  [[nodiscard]] const JsonRepair& token() const { return streams() ? *streamed_ : token_; }

  void push_punctuation(char byte, std::string& arguments) {
    const bool may_close = place_ == Place::kKey || place_ == Place::kComma;
    if ((place_ == Place::kBefore && byte == '{') || (place_ == Place::kComma && byte == ',')) {
      place_ = Place::kKey;
    } else if (place_ == Place::kColon && byte == ':') {
      place_ = Place::kValue;
    } else if ((may_close || place_ == Place::kAfter) && byte == '}') {
      place_ = name_.empty() ? Place::kBroken : Place::kAfter;
    } else if (place_ == Place::kKey || place_ == Place::kValue) {
      begin_token(byte, arguments);
    } else {
      place_ = Place::kBroken;
    }
  }

  void begin_token(char byte, std::string& arguments) {
    reads_token_ = true;
    token_ = {};
    if (place_ == Place::kValue && is_arguments_key() && byte == '{' && !name_.empty()) {
      place_ = Place::kStreamedValue;
      streamed_.emplace();
    }
    token().push(byte, streams() ? arguments : text_);
  }

  void end_token() {
    reads_token_ = false;
    if (streams()) {
      place_ = Place::kComma;  // its last brace waits until the call has ended well
      return;
    }
    token_.close(text_);
    const std::string json = std::exchange(text_, {});
    const bool is_key = place_ == Place::kKey;
    const bool fits = is_key ? take_key(json) : take_value(json);
    place_ = is_key ? Place::kColon : Place::kComma;
    if (!fits) place_ = Place::kBroken;
  }

  /// Any other member may be an argument in the wrong place, which must not be lost.
  bool take_key(const std::string& json) {
    key_ = unquote_json(json);
    if (is_arguments_key()) return !streamed_ && !whole_arguments_;
    return key_ == keys_->name ? name_.empty() : key_ == "type" || key_ == keys_->id;
  }

  bool take_value(const std::string& json) {
    if (is_arguments_key()) return (whole_arguments_ = repair_arguments(json)).has_value();
    if (key_ != keys_->name) return true;
    name_ = unquote_json(json);
    // Without tags, only the keys and the name tell a call from an answer in JSON.
    if (format_->dialect->is_bare && !format_->tools.contains(name_)) name_.clear();
    return !name_.empty();
  }

  const ReplyFormat* format_;
  const CallKeys* keys_;
  Place place_ = Place::kBefore;
  bool reads_token_ = false;
  JsonRepair token_;  ///< the key or value being read, unless it is streamed
  std::string text_;  ///< the output of token_
  std::string key_;
  std::string name_;
  std::optional<JsonRepair> streamed_;          ///< arguments that go out as they come
  std::optional<std::string> whole_arguments_;  ///< if before the name, or inside a string
};

Expr object_of(Syntax& syntax, const Expr& members) {
  return sequence({literal("{"), syntax.gap(), members, syntax.gap(), literal("}")});
}

Expr write_json_call(Syntax& syntax, const ToolRule& tool, const CallKeys& keys) {
  const Expr comma = sequence({literal(","), syntax.gap()});
  Expr members = sequence({syntax.key(keys.name), literal(quote_json(tool.name)), comma,
                           syntax.key(keys.arguments), write_json_arguments(syntax, tool)});
  if (keys.has_id) {
    const Expr id = sequence({syntax.key(keys.id), syntax.ebnf.regex(R"("[0-9A-Za-z_-]{1,64}")")});
    members = keys.id_is_first ? sequence({maybe(sequence({id, comma})), members})
                               : sequence({members, maybe(sequence({comma, id}))});
  }
  return object_of(syntax, members);
}

}  // namespace

Expr write_json_arguments(Syntax& syntax, const ToolRule& tool) {
  if (!tool.input) return JsonRules(syntax, *tool.arguments, tool.latitude())[Schema::kRoot];
  const Expr quote = literal("\"");
  return object_of(syntax, sequence({syntax.key("input"), quote,
                                     tool.input->write(syntax, Quoting::kJsonString), quote}));
}

Dialect with_json_call(Dialect dialect, const CallKeys& keys) {
  dialect.pads_inside = true;
  dialect.make_reader = [keys](const ReplyFormat& format) {
    return std::make_unique<JsonCallReader>(format, keys);
  };
  dialect.write_rules = [keys](Syntax& syntax, const ToolRule& tool) {
    return write_json_call(syntax, tool, keys);
  };
  return dialect;
}

}  // namespace thinbit
