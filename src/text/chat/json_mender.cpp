#include "text/chat/json_mender.h"

#include <charconv>
#include <utility>

#include "text/json_text.h"

namespace thinbit {

bool JsonMender::push(char byte, std::string& json) {
  if (quote_ != 0) {
    push_in_string(byte, json);
    return true;
  }
  if (!done() && !is_one_of(byte, " \t\r\n,:[]{}\"'<")) {
    word_ += byte;
    return true;
  }
  end_word(json);
  const bool is_closer = byte == '}' || byte == ']';
  if (byte == '<' || (is_closer && closers_.empty())) close(json);
  if (done()) return false;

  if (byte == '"' || byte == '\'') {
    begin_token(json);
    json += '"';
    quote_ = byte;
  } else if (is_closer) {
    end_container(json);
  } else if (byte == '{' || byte == '[') {
    if (expected_ == Expected::kKey) {
      word_ += '_';
      end_word(json);
    }
    begin_token(json);
    json += byte;
    closers_ += byte == '{' ? '}' : ']';
    expected_ = byte == '{' ? Expected::kKey : Expected::kItem;
  } else if (byte == ',' && expected_ == Expected::kValue && !closers_.empty()) {
    word_ = "null";
    end_word(json);
  }
  return true;
}

void JsonMender::close(std::string& json) {
  if (quote_ != 0) {
    escape_.clear();
    push_in_string(quote_, json);
  }
  end_word(json);
  while (!closers_.empty()) end_container(json);
  if (!done()) json += "null";
  expected_ = Expected::kNothing;
}

void JsonMender::push_in_string(char byte, std::string& json) {
  if (!escape_.empty()) return push_in_escape(byte, json);
  if (byte == '\\') {
    escape_ = byte;
    return;
  }
  end_lone_surrogate(json);
  if (byte != quote_) return append_json_escaped(json, byte);
  json += '"';
  quote_ = 0;
  end_token(json);
}

void JsonMender::push_in_escape(char byte, std::string& json) {
  const bool is_first = escape_.size() == 1;
  if (!is_one_of(byte, is_first ? "\"'\\/bfnrtu" : "0123456789abcdefABCDEF")) {
    end_lone_surrogate(json);
    json.append(1, '\\').append(std::exchange(escape_, {}));
    return push_in_string(byte, json);
  }
  escape_ += byte;
  unsigned code = 0;
  if (escape_[1] == 'u') {
    if (escape_.size() < 6) return;
    std::from_chars(&escape_[2], &escape_[6], code, 16);
  }
  const std::string escape = std::exchange(escape_, {});
  if (code >= 0xDC00 && code <= 0xDFFF) {
    json += high_surrogate_.empty() ? "\\ufffd" : std::exchange(high_surrogate_, {}) + escape;
    return;
  }
  end_lone_surrogate(json);
  if (code >= 0xD800 && code <= 0xDBFF) {
    high_surrogate_ = escape;
  } else {
    json += byte == '\'' ? "'" : escape;
  }
}

void JsonMender::end_lone_surrogate(std::string& json) {
  if (high_surrogate_.empty()) return;
  high_surrogate_.clear();
  json += "\\ufffd";
}

void JsonMender::end_word(std::string& json) {
  if (word_.empty()) return;
  begin_token(json);
  const std::string_view constant = json_constant(word_);
  const bool is_literal = expected_ != Expected::kKey && is_json(constant);
  json += is_literal ? std::string(constant) : quote_json(word_);
  word_.clear();
  end_token(json);
}

void JsonMender::begin_token(std::string& json) {
  if (std::exchange(needs_comma_, false)) json += ',';
}

void JsonMender::end_token(std::string& json) {
  if (expected_ == Expected::kKey) {
    json += ':';
    expected_ = Expected::kValue;
  } else if (closers_.empty()) {
    expected_ = Expected::kNothing;
  } else {
    expected_ = closers_.back() == '}' ? Expected::kKey : Expected::kItem;
    needs_comma_ = true;
  }
}

void JsonMender::end_container(std::string& json) {
  if (expected_ == Expected::kValue) json += "null";
  json += closers_.back();
  closers_.pop_back();
  expected_ = Expected::kValue;
  end_token(json);
}

std::string_view json_constant(std::string_view word) {
  if (word == "True") return "true";
  if (word == "False") return "false";
  return word == "None" ? "null" : word;
}

std::string mend_json(std::string_view text) {
  JsonMender mender;
  std::string json;
  for (const char byte : text) {
    if (!mender.push(byte, json)) break;
  }
  mender.close(json);
  return json;
}

std::string mend_arguments(std::string_view text) {
  text = trim_spaces(text);
  const std::string unquoted = unquote_json(text);
  if (text.starts_with('"') && is_json(text)) text = trim_spaces(unquoted);
  if (text.empty() || text == "null") return "{}";
  if (text.starts_with('{')) return mend_json(text);
  return std::string("{\"input\":").append(quote_json(text)).append("}");
}

}  // namespace thinbit
