// How thinbit's C++ APIs report failure.
#pragma once

#include <stdexcept>
#include <string>

#include "thinbit/status.h"

namespace thinbit {

class THINBIT_API Exception : public std::runtime_error {
 public:
  Exception(thinbit_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}

  thinbit_status status() const noexcept { return status_; }

 private:
  thinbit_status status_;
};

/// Throws unless a call of the C API succeeded.
inline void check(thinbit_status status) {
  if (status != THINBIT_OK) throw Exception(status, thinbit_last_error());
}

}  // namespace thinbit
