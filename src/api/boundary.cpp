#include "api/boundary.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <span>
#include <string>

namespace thinbit::api {
namespace {

/// Far above any version of any struct, so that a size left uninitialised is not followed.
constexpr std::size_t kMaxOptionsSize = 4096;

thread_local std::string last_error;

thinbit_status report(thinbit_status status, const char* message) noexcept {
  try {
    last_error = message;
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";  // short enough to need no allocation
  }
  return status;
}

}  // namespace

thinbit_status report_current_exception() noexcept {
  try {
    throw;
  } catch (const Exception& error) {
    return report(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return report(THINBIT_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return report(THINBIT_FAILED, error.what());
  } catch (...) {
    return report(THINBIT_FAILED, "an exception of unknown type");
  }
}

void copy_options(const void* given, std::size_t given_size, void* options, std::size_t size,
                  std::size_t first_size, std::string_view name) {
  if (given_size < first_size || given_size > kMaxOptionsSize) {
    refuse("the size of {0} is {1}: set it to sizeof({0})", name, given_size);
  }
  const std::span bytes(static_cast<const unsigned char*>(given), given_size);
  const std::size_t known = std::min(given_size, size);
  if (std::ranges::any_of(bytes.subspan(known), [](unsigned char byte) { return byte != 0; })) {
    throw Exception(
        THINBIT_UNSUPPORTED,
        fmt::format("{} sets a field that is newer than thinbit {}", name, thinbit_version()));
  }
  std::memcpy(options, given, known);
}

}  // namespace thinbit::api

const char* thinbit_last_error() { return thinbit::api::last_error.c_str(); }

const char* thinbit_version() {
#define THINBIT_TEXT(major, minor, patch) #major "." #minor "." #patch
#define THINBIT_EXPANDED_TEXT(...) THINBIT_TEXT(__VA_ARGS__)
  return THINBIT_EXPANDED_TEXT(THINBIT_VERSION_MAJOR, THINBIT_VERSION_MINOR, THINBIT_VERSION_PATCH);
}
