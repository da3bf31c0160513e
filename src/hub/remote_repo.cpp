#include "hub/remote_repo.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "hub/ascii.h"

namespace thinbit::hub {
namespace {

constexpr int kMaxPages = 200;  // of 1,000 entries each

class NotFound : public Error {
 public:
  using Error::Error;
};

/// From a header such as `<https://host/page2>; rel="next"`. Empty on the last page.
std::string_view next_page(std::string_view links) {
  const std::size_t relation = links.find("rel=\"next\"");
  const std::size_t close = links.rfind('>', relation);
  const std::size_t open = links.rfind('<', close);
  if (std::max({relation, close, open}) == std::string_view::npos) return {};
  return links.substr(open + 1, close - open - 1);
}

}  // namespace

RemoteRepo::RemoteRepo(std::string repo, const HubSettings& settings, HubObserver observer)
    : repo_(std::move(repo)), settings_(settings), observer_(std::move(observer)), http_(settings) {
  while (settings_.endpoint.ends_with('/')) settings_.endpoint.pop_back();
}

std::string RemoteRepo::latest_commit() {
  return parse_commit(
      get_page(fmt::format("{}/api/models/{}/revision/main", settings_.endpoint, repo_)).body);
}

Listing RemoteRepo::list(const std::string& commit) {
  try {
    return list_revision(commit);
  } catch (const NotFound&) {
    // Some mirrors list only branches. Unless it has moved meanwhile, main is the same commit.
    Listing listing = list_revision("main");
    if (latest_commit() != commit) fail("{} changed while it was being listed; try again", repo_);
    return listing;
  }
}

Listing RemoteRepo::list_revision(std::string_view revision) {
  Listing listing;
  std::string url =
      fmt::format("{}/api/models/{}/tree/{}?recursive=true", settings_.endpoint, repo_, revision);
  std::size_t bytes = 0;
  for (int pages = 0; pages < kMaxPages && bytes <= kMaxListingBytes; ++pages) {
    Page page = get_page(url);
    bytes += page.body.size();
    for (RepoFile& file : parse_tree_page(page.body)) listing.push_back(std::move(file));
    if (page.next_url.empty()) return listing;
    url = std::move(page.next_url);
  }
  fail("{} lists too many files: the limit is {} pages or {} MiB", repo_, kMaxPages,
       kMaxListingBytes >> 20);
}

void RemoteRepo::download(const std::string& commit, const RepoFile& file, OutputFile& partial,
                          const std::function<void()>& on_growth) {
  const std::string url =
      fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, repo_, commit, escape_path(file.path));
  const auto attempt = [&] {
    if (partial.size() == file.size) return;
    bool started = false;
    const auto take = [&](const HttpResponse& response, std::string_view bytes) {
      if (!std::exchange(started, true)) {
        if (response.status == 200) {
          partial.clear();  // the server sends the whole file, whatever was asked
        } else if (!response.header("content-range")
                        .starts_with(fmt::format("bytes {}-", partial.size()))) {
          partial.clear();
          throw Unreachable("the server sent another part of " + file.path + " than was asked for");
        }
      }
      if (bytes.size() > file.size - partial.size()) {
        partial.clear();
        fail("the server sent more than the {} bytes listed for {}", file.size, file.path);
      }
      partial.append(bytes);
      on_growth();
    };
    check_status(http_.get(url, partial.size(), take), fmt::format("{} of {}", file.path, repo_));
    if (partial.size() < file.size) {
      throw Unreachable(
          fmt::format("{} ended after {} of {} bytes", file.path, partial.size(), file.size));
    }
  };
  with_retries(attempt, [&] { return partial.size(); });
}

RemoteRepo::Page RemoteRepo::get_page(const std::string& url) {
  Page page;
  const auto take = [&](const HttpResponse&, std::string_view bytes) {
    page.body += bytes;
    if (page.body.size() > kMaxListingBytes) {
      fail("the description of {} exceeds the limit of {} MiB", repo_, kMaxListingBytes >> 20);
    }
  };
  const auto attempt = [&] {
    page.body.clear();
    const HttpResponse response = http_.get(url, 0, take);
    check_status(response, repo_);
    page.next_url = next_page(response.header("link"));
  };
  with_retries(attempt, [] { return 0; });
  return page;
}

void RemoteRepo::check_status(const HttpResponse& response, std::string_view subject) const {
  if (response.ok()) return;
  const std::string& endpoint = settings_.endpoint;
  const long status = response.status;
  std::string answer = fmt::format("HTTP {}", status);
  if (const auto message = response.header("x-error-message"); !message.empty()) {
    answer += ": " + printable(message);
  }

  if (status == 408 || status == 429 || status >= 500) {
    throw Unreachable(fmt::format("{} is busy or down ({})", endpoint, answer));
  }
  if (response.header("x-error-code") == "GatedRepo") {
    fail("{} is gated: accept its terms at {}/{} and set HF_TOKEN ({})", repo_, endpoint, repo_,
         answer);
  }
  // So as not to reveal private names, the hub answers 401 also for one that does not exist.
  if (status == 401 && settings_.token.empty()) {
    fail("{} does not exist or is private: check the name, or set HF_TOKEN ({})", subject, answer);
  }
  if (status == 401) {
    fail("{} did not accept the token for {}: check HF_TOKEN or the token file ({})", endpoint,
         subject, answer);
  }
  if (status == 403) {
    fail("access to {} is forbidden, by the token's permissions or by a proxy ({})", subject,
         answer);
  }
  if (status == 404) {
    throw NotFound(fmt::format("{} was not found at {} ({})", subject, endpoint, answer));
  }
  fail("{} gave an unexpected answer for {} ({})", endpoint, subject, answer);
}

void RemoteRepo::with_retries(const std::function<void()>& attempt,
                              const std::function<std::uint64_t()>& bytes_so_far) const {
  std::uint64_t furthest = bytes_so_far();
  for (int failures = 0;;) {
    try {
      attempt();
      return;
    } catch (const Unreachable& error) {
      failures = bytes_so_far() > furthest ? 0 : failures + 1;
      furthest = std::max(furthest, bytes_so_far());
      if (failures >= settings_.attempts) throw;
      observer_.notify(fmt::format("{}; trying again", error.what()));
      std::this_thread::sleep_for(settings_.retry_delay * (1 << std::clamp(failures - 1, 0, 6)));
    }
  }
}

}  // namespace thinbit::hub
