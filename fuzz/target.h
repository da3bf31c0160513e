#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "base/error.h"

// Whatever its input, a target returns or throws an Error. Any other exception, a signal, a
// sanitizer's report or a failed `require` is a finding. seeds.py shows what inputs look like.

namespace thinbit::fuzz {

void fuzz_gguf(std::string_view input);
void fuzz_safetensors(std::string_view input);
void fuzz_tokenizer(std::string_view input);
void fuzz_template(std::string_view input);
void fuzz_tool_calls(std::string_view input);
void fuzz_request(std::string_view input);

/// Ends the process, showing `subject`, unless `promise` was kept.
void require(bool is_kept, std::string_view promise, std::string_view subject = "");

/// An Error must be fit to show.
void check_message(const Error& error);

/// Runs one of several steps that may each refuse the input.
template <class Action>
void attempt(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    check_message(error);
  }
}

/// An input holds several texts or files, with a line of "====" between. Those it lacks are empty.
template <std::size_t kCount>
std::array<std::string_view, kCount> split_parts(std::string_view input) {
  constexpr std::string_view kSeparator = "\n====\n";
  std::array<std::string_view, kCount> parts;
  for (std::string_view& part : parts) {
    part = input.substr(0, input.find(kSeparator));
    input.remove_prefix(std::min(input.size(), part.size() + kSeparator.size()));
  }
  return parts;
}

}  // namespace thinbit::fuzz
