#include "cli/output.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"

namespace thinbit::cli {

void write_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: {}", std::generic_category().message(errno));
  }
}

void write_status(std::string_view text) noexcept {
  std::fwrite(text.data(), 1, text.size(), stderr);
}

void write_error(std::string_view message) noexcept {
  std::fprintf(stderr, "error: %.*s\n", static_cast<int>(message.size()), message.data());
}

void print_field(std::string_view name, std::string_view value) {
  // A value may come from a file, and must not steer the terminal.
  std::string shown(value);
  std::ranges::replace_if(shown, [](char c) { return static_cast<unsigned char>(c) < ' '; }, '?');
  print("{:<18}{}\n", name, shown);
}

}  // namespace thinbit::cli
