#include "hub/curl.h"

#include "base/error.h"

namespace thinbit::hub {
namespace {

SharedLibrary open_curl() {
  try {
    return SharedLibrary("libcurl.so.4");
  } catch (const Error& error) {
    try {
      return SharedLibrary("libcurl-gnutls.so.4");  // Debian's other build, which comes with git
    } catch (const Error&) {
      fail("cannot download without libcurl ({}): install libcurl4, or use -m or --offline",
           error.what());
    }
  }
}

}  // namespace

Curl::Curl() : library_(open_curl()) {
#define THINBIT_BIND_FUNCTION(name) library_.bind(name, "curl_" #name);
  THINBIT_CURL_FUNCTIONS(THINBIT_BIND_FUNCTION)
}

}  // namespace thinbit::hub
