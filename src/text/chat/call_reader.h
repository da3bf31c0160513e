#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "text/chat/reply_format.h"

namespace thinbit {

/// Reads one tool call, byte by byte, from just after its opening tag if it has one.
class CallReader {
 public:
  enum class Step : std::uint8_t {
    kTaken,
    kOver,  ///< the byte was not taken: the call ended before it or, with no name, never was one
  };

  CallReader() = default;
  CallReader(const CallReader&) = delete;
  CallReader& operator=(const CallReader&) = delete;
  virtual ~CallReader() = default;

  /// Appends to `arguments`, which stays empty until there is a name.
  virtual Step push(char byte, std::string& arguments) = 0;
  /// Completes the arguments of a call that has a name.
  virtual void close(std::string& arguments) = 0;

  /// Empty until it is certain that this is a call.
  [[nodiscard]] virtual const std::string& name() const = 0;
};

/// For the format's tool form. `format` must outlive the reader.
[[nodiscard]] std::unique_ptr<CallReader> make_call_reader(const ReplyFormat& format);

}  // namespace thinbit
