#pragma once

#include <memory>
#include <optional>
#include <string>

namespace thinbit::cli {

/// Reads messages from standard input: with editing and history on a terminal, else plainly.
class LineReader {
 public:
  LineReader();
  ~LineReader();
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;

  [[nodiscard]] bool interactive() const { return editor_ != nullptr; }

  /// One line, and the next for as long as they end in a backslash. Nothing at the end of the
  /// input; an empty message if Ctrl-C abandons the editing.
  std::optional<std::string> read_message();

 private:
  class Editor;

  std::unique_ptr<Editor> editor_;
};

}  // namespace thinbit::cli
