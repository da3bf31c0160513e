#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace thinbit {

/// A failure whose message is fit to show to the user: it names the cause and, if known, the cure.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace thinbit
