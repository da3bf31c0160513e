#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/error.h"
#include "hub/hub.h"

namespace thinbit::hub {

class Curl;

/// A failure that may pass: no connection, a broken or stalled one, an overloaded server.
class Unreachable : public Error {
 public:
  using Error::Error;
};

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string, std::less<>> headers;  ///< names in lower case

  [[nodiscard]] bool ok() const { return status == 200 || status == 206; }

  /// Empty if absent.
  [[nodiscard]] std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

/// Makes GET requests, reusing connections. Only the endpoint's own origin gets the token.
class HttpClient {
 public:
  /// Takes the body of a successful response, piece by piece. May throw.
  using Sink = std::function<void(const HttpResponse&, std::string_view bytes)>;

  explicit HttpClient(HubSettings settings);

  /// Asks for the bytes from `offset` on, and follows redirects. Any status is returned, not
  /// thrown.
  HttpResponse get(std::string url, std::uint64_t offset, const Sink& sink);

 private:
  HttpResponse get_once(const std::string& url, std::uint64_t offset, const Sink& sink);

  HubSettings settings_;
  std::shared_ptr<const Curl> curl_;
  std::string trusted_origin_;
  std::unique_ptr<void, void (*)(void*)> handle_;
};

/// Percent-encodes all that is special in a URL, except slashes.
[[nodiscard]] std::string escape_path(std::string_view path);

}  // namespace thinbit::hub
