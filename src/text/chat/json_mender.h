#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace thinbit {

/// Copies one JSON value, byte by byte, so that what it has written can always be completed. It
/// mends what models get wrong: raw newlines and bad escapes in strings, single quotes, bare words,
/// Python's constants, stray or missing commas, and missing brackets. White space is dropped.
class JsonMender {
 public:
  /// Returns false, and does not take the byte, if the value ended before it. Outside a string,
  /// a '<' ends the value, since it starts whatever tag comes next.
  bool push(char byte, std::string& json);
  /// Completes the value. One that never began is null.
  void close(std::string& json);

  [[nodiscard]] bool done() const { return expected_ == Expected::kNothing; }

 private:
  enum class Expected : std::uint8_t { kValue, kItem, kKey, kNothing };

  void push_in_string(char byte, std::string& json);
  void push_in_escape(char byte, std::string& json);
  void end_lone_surrogate(std::string& json);
  void end_word(std::string& json);
  void begin_token(std::string& json);
  void end_token(std::string& json);
  void end_container(std::string& json);

  Expected expected_ = Expected::kValue;
  std::string closers_;
  bool needs_comma_ = false;
  char quote_ = 0;  ///< that opened the string that this is in
  std::string word_;
  std::string escape_;
  std::string high_surrogate_;
};

/// Python's True, False and None as JSON writes them, and any other word as it is.
[[nodiscard]] std::string_view json_constant(std::string_view word);

/// The value that `text` starts with, mended and complete.
[[nodiscard]] std::string mend_json(std::string_view text);

/// A JSON object from what should be one: it may be damaged, blank, or inside a JSON string.
/// Anything else is kept as the string "input".
[[nodiscard]] std::string mend_arguments(std::string_view text);

}  // namespace thinbit
