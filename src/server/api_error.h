#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "base/error.h"
#include "server/json.h"

namespace thinbit::server {

/// Whose conventions a client expects.
enum class Protocol : std::uint8_t { kOpenAi, kAnthropic };

/// A failure of one request, with its HTTP status.
class ApiError : public Error {
 public:
  ApiError(int status, const std::string& message, std::string code = "", std::string param = "")
      : Error(message), status_(status), code_(std::move(code)), param_(std::move(param)) {}

  /// Converts what a catch block holds. A plain Error is the request's fault, the rest ours.
  static ApiError from_current_exception();

  [[nodiscard]] int status() const { return status_; }
  [[nodiscard]] Json json(Protocol protocol) const;

 private:
  int status_;
  std::string code_;
  std::string param_;
};

}  // namespace thinbit::server
