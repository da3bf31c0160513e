#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace thinbit {

/// Copies one JSON value, byte by byte and without white space. It repairs only faults that have
/// one reading: raw newlines and stray backslashes in strings, single quotes, bare keys, Python's
/// constants, trailing commas and missing final brackets.
///
/// What it has written is always the start of valid JSON, and is complete only after close(). Any
/// other fault leaves it so for good. If a string may have ended too soon, the rest of the text is
/// added to that string, so that a client which closes partial JSON never gets a shortened value.
class JsonRepair {
 public:
  /// Returns false, and does not take the byte, if the value ended before it.
  bool push(char byte, std::string& json);
  /// Writes what was held back and any missing brackets. Returns whether the value is complete.
  bool close(std::string& json);

  [[nodiscard]] bool has_ended() const { return expected_ == Expected::kNothing; }
  [[nodiscard]] bool is_broken() const { return expected_ == Expected::kBroken; }
  [[nodiscard]] bool is_in_string() const { return quote_ != 0 && !is_broken(); }
  [[nodiscard]] bool expects_key() const { return expected_ == Expected::kKey && quote_ == 0; }

 private:
  enum class Expected : std::uint8_t { kValue, kItem, kKey, kColon, kComma, kNothing, kBroken };

  [[nodiscard]] bool expects_value() const {
    return expected_ == Expected::kValue || expected_ == Expected::kItem;
  }
  void push_punctuation(char byte, std::string& json);
  void push_in_string(char byte);
  void push_in_escape(char byte);
  void end_escape();
  void end_word();
  void end_container(char closer);
  void begin_token();
  void end_token();
  void commit(std::string& json);
  void spill(std::string& json);

  Expected expected_ = Expected::kValue;
  std::string closers_;
  bool needs_comma_ = false;
  std::string word_;

  char quote_ = 0;  ///< the one that opened the current string
  std::string escape_;
  bool awaits_low_surrogate_ = false;
  bool has_escape_ = false;  ///< whether the current string has one, other than of its quote
  bool has_stray_backslash_ = false;

  std::string held_;               ///< output that the bytes to come may yet prove wrong
  std::string held_source_;        ///< the input behind held_
  bool output_is_string_ = false;  ///< whether the output so far ends inside a string
};

/// Python's True, False and None as JSON writes them, and any other word as it is.
[[nodiscard]] std::string_view json_constant(std::string_view word);

/// The JSON object that `text` stands for, if it has one reading. It may be damaged, blank, null,
/// or inside a JSON string.
[[nodiscard]] std::optional<std::string> repair_arguments(std::string_view text);

}  // namespace thinbit
