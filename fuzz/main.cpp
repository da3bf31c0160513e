// fuzz --TARGET [libFuzzer's options] [FOLDER or FILE]...
// libFuzzer owns main(). It ignores an option with two dashes, but hands it on to its children.

#include <cstdint>
#include <cstdlib>
#include <map>

#include "base/utf8.h"
#include "formats/diagnostics.h"
#include "target.h"

namespace thinbit::fuzz {
namespace {

void (*chosen_target)(std::string_view) = nullptr;

}  // namespace

void require(bool is_kept, std::string_view promise, std::string_view subject) {
  if (is_kept) return;
  fmt::print(stderr, "broken promise: {}: {}\n", promise, printable(subject, 2000));
  std::abort();
}

void check_message(const Error& error) {
  require(!find_invalid_utf8(error.what()), "a message is UTF-8", error.what());
}

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const std::map<std::string_view, void (*)(std::string_view)> targets{
      {"--gguf", fuzz_gguf},
      {"--safetensors", fuzz_safetensors},
      {"--tokenizer", fuzz_tokenizer},
      {"--template", fuzz_template},
      {"--tool_calls", fuzz_tool_calls},
      {"--request", fuzz_request}};
  const auto target = targets.find(*argc > 1 ? (*argv)[1] : "");
  if (target == targets.end()) {
    for (const auto& [name, function] : targets) fmt::print(stderr, "usage: fuzz {} ...\n", name);
    std::_Exit(2);
  }
  chosen_target = target->second;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  attempt([&] { chosen_target({reinterpret_cast<const char*>(data), size}); });
  return 0;
}

// NOLINTEND(readability-identifier-naming)

}  // namespace thinbit::fuzz
