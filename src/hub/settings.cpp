#include <cstdlib>
#include <initializer_list>
#include <system_error>

#include "base/text_file.h"
#include "hub/ascii.h"
#include "hub/hub.h"

namespace thinbit {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxTokenFileBytes = std::size_t{1} << 16;

/// The first of these variables that is set and not empty.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return {};
}

bool flag(std::initializer_list<const char*> names) {
  const std::string value = hub::lower_case(hub::trim(variable(names)));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

/// An unknown folder stays unknown: it must not turn into the current one.
fs::path below(const fs::path& folder, std::string_view name) {
  return folder.empty() ? folder : folder / name;
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& otherwise) {
  std::string value = variable(names);
  if (value.empty()) return otherwise;
  // Service files and Dockerfiles leave the tilde for the program to expand.
  if (value == "~" || value.starts_with("~/")) return variable({"HOME"}) + value.substr(1);
  return value;
}

std::string find_token(const fs::path& hf_home) {
  if (flag({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const fs::path file = path_variable({"HF_TOKEN_PATH"}, below(hf_home, "token"));
  std::error_code ignored;
  if (token.empty() && fs::exists(file, ignored)) token = read_text_file(file, kMaxTokenFileBytes);
  return std::string(hub::trim(token));
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const fs::path caches = path_variable({"XDG_CACHE_HOME"}, below(variable({"HOME"}), ".cache"));
  const fs::path hf_home = path_variable({"HF_HOME"}, below(caches, "huggingface"));

  HubSettings settings;
  if (const std::string endpoint = variable({"HF_ENDPOINT"}); !endpoint.empty()) {
    settings.endpoint = hub::trim(endpoint);
  }
  settings.cache = path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, below(hf_home, "hub"));
  settings.token = find_token(hf_home);
  settings.certificates = path_variable({"SSL_CERT_FILE", "CURL_CA_BUNDLE"}, {});
  settings.offline = flag({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  return settings;
}

}  // namespace thinbit
