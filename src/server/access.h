#pragma once

#include <array>
#include <string>
#include <vector>

#include "server/http.h"

namespace thinbit::server {

struct AccessOptions {
  std::vector<std::string> api_keys;  ///< none lets everyone in
  std::vector<std::string> hosts;     ///< names without a port, or "*"
  std::vector<std::string> origins;   ///< such as "https://chat.example.com", or "*"
};

/// Decides who may use the server. A browser lets any web page send requests to a local port, which
/// the Origin header gives away; and lets it read the answers too if its own name is made to
/// resolve to this machine, which the Host header gives away.
class Access {
 public:
  /// Unless `is_loopback`, clients may name the server by any IP address.
  Access(const AccessOptions& options, bool is_loopback);

  /// Fails with status 403 if the Host or the Origin is foreign.
  void check_source(const HttpRequest& request) const;
  /// Fails with status 401 unless the request has a key, or none is needed.
  void check_key(const HttpRequest& request) const;
  /// What lets a page of an allowed origin read the response.
  [[nodiscard]] HttpHeaders cors_headers(const HttpRequest& request) const;

 private:
  using Digest = std::array<unsigned char, 32>;

  static Digest digest_of(std::string_view key);
  [[nodiscard]] bool allows_host(std::string_view host) const;

  std::vector<Digest> keys_;
  std::vector<std::string> hosts_;
  std::vector<std::string> origins_;
  bool is_loopback_;
};

}  // namespace thinbit::server
