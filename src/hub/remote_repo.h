#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/output_file.h"
#include "hub/http.h"
#include "hub/hub.h"
#include "hub/listing.h"

namespace thinbit::hub {

/// One repository on the hub. Every request is retried; Unreachable means that the retries ran out.
class RemoteRepo {
 public:
  RemoteRepo(std::string repo, const HubSettings& settings, HubObserver observer);

  /// Where the main branch stands.
  [[nodiscard]] std::string latest_commit();

  [[nodiscard]] Listing list(const std::string& commit);

  /// Appends what `partial` lacks of `file`, calling `on_growth` as it does. Checks sizes only.
  void download(const std::string& commit, const RepoFile& file, OutputFile& partial,
                const std::function<void()>& on_growth);

 private:
  struct Page {
    std::string body;
    std::string next_url;
  };

  Listing list_revision(std::string_view revision);
  Page get_page(const std::string& url);
  void check_status(const HttpResponse& response, std::string_view subject) const;

  /// `bytes_so_far` measures progress: an attempt that gains ground is not counted.
  void with_retries(const std::function<void()>& attempt,
                    const std::function<std::uint64_t()>& bytes_so_far) const;

  std::string repo_;
  HubSettings settings_;
  HubObserver observer_;
  HttpClient http_;
};

}  // namespace thinbit::hub
