#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/text_file.h"
#include "cli/flags.h"

namespace thinbit::cli {

/// A text given with -p or -f.
struct TextInput {
  std::optional<std::string> text;
  std::optional<std::string> file;

  /// `what` is for the help: "prompt".
  void declare(Flags& flags, std::string_view what);
  /// Fails unless exactly one of the two was given.
  [[nodiscard]] std::string read(LineEnds line_ends) const;
};

/// Fails, naming `what` and the byte, if `text` is not UTF-8.
void check_utf8(std::string_view text, std::string_view what);

}  // namespace thinbit::cli
