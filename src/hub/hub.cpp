#include "hub/hub.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/output_file.h"
#include "hub/ascii.h"
#include "hub/checksum.h"
#include "hub/reference.h"
#include "hub/remote_repo.h"
#include "hub/repo_cache.h"
#include "hub/selection.h"

namespace thinbit {
namespace hub {
namespace {

/// How long to wait for the hub when all it could add is a newer version.
constexpr std::chrono::milliseconds kUpdateCheckTimeout{5000};

/// The state of one call of fetch_model.
class Fetch {
 public:
  Fetch(Reference reference, const HubSettings& settings, const HubObserver& observer)
      : reference_(std::move(reference)),
        settings_(settings),
        observer_(observer),
        cache_(settings.cache, reference_.repo) {}

  [[nodiscard]] FetchedModel run() const {
    const auto [cached, obstacle] = search_cache();
    if (settings_.offline) {
      if (cached) return *cached;
      fail("offline, and the cache {} has no complete copy of {}{}", settings_.cache.string(),
           reference_.repo, obstacle);
    }

    RemoteRepo remote(reference_.repo, settings_, observer_);
    if (!cached) return fetch_commit(remote, remote.latest_commit());
    std::string commit;
    try {
      commit = check_for_update();
    } catch (const Unreachable& error) {
      observer_.notify(
          fmt::format("using the cached copy of {}, as {}", reference_.repo, error.what()));
      return *cached;
    } catch (const Error& error) {
      fail("{}; to use the cached copy, set HF_HUB_OFFLINE=1", error.what());
    }
    return fetch_commit(remote, commit);
  }

 private:
  struct CacheSearch {
    std::optional<FetchedModel> model;
    std::string obstacle;  // what the likeliest snapshot lacks, as the end of a sentence
  };

  [[nodiscard]] CacheSearch search_cache() const {
    CacheSearch search;
    for (const std::string& commit : cache_.commits()) {
      try {
        // Older clients save no listing. The names of shards still tell if one is missing.
        const auto saved = cache_.saved_listing(commit);
        const Selection selection = select_files(saved ? *saved : cache_.scan(commit), reference_);
        const Listing missing = missing_files(commit, selection);
        if (!missing.empty()) fail("{} is missing", missing.front().path);
        return {.model = locate(commit, selection)};
      } catch (const Error& error) {
        if (search.obstacle.empty()) search.obstacle = fmt::format(": there, {}", error.what());
      }
    }
    return search;
  }

  [[nodiscard]] std::string check_for_update() const {
    HubSettings impatient = settings_;
    impatient.attempts = 1;
    impatient.stall_timeout = std::min(settings_.stall_timeout, kUpdateCheckTimeout);
    return RemoteRepo(reference_.repo, impatient, observer_).latest_commit();
  }

  FetchedModel fetch_commit(RemoteRepo& remote, const std::string& commit) const {
    std::optional<Listing> saved = cache_.saved_listing(commit);
    if (saved && !std::ranges::all_of(*saved, &RepoFile::has_checksum)) saved.reset();
    const Listing listing = saved ? *saved : remote.list(commit);
    const Selection selection = select_files(listing, reference_);
    const Listing missing = missing_files(commit, selection);

    if (!missing.empty()) {
      if (!std::ranges::all_of(missing, &RepoFile::has_checksum)) {
        fail("{} lists no valid checksums; if it is gated, accept its terms and set HF_TOKEN",
             reference_.repo);
      }
      cache_.prepare_for(missing);
      // Before any file, so that an interrupted run leaves a record of what it lacks.
      if (!saved) cache_.save_listing(commit, listing);
      for (std::size_t i = 0; i < missing.size(); ++i) {
        const RepoFile& file = missing[i];
        fetch_file(
            remote, commit, file,
            {.file = file.path, .file_index = i, .file_count = missing.size(), .total = file.size});
      }
    }
    try {
      cache_.set_main(commit);
    } catch (const Error& error) {
      observer_.notify(error.what());  // a read-only cache that holds the model is no obstacle
    }
    return locate(commit, selection);
  }

  void fetch_file(RemoteRepo& remote, const std::string& commit, const RepoFile& file,
                  DownloadProgress progress) const {
    OutputFile lock(cache_.lock_file(file));
    if (!lock.lock(/*wait=*/false)) {
      observer_.notify(fmt::format("waiting for another download of {}", file.path));
      lock.lock(/*wait=*/true);
    }
    if (!cache_.has_file(commit, file)) {
      if (!cache_.has_blob(file)) download_blob(remote, commit, file, progress);
      cache_.link_blob(commit, file);
    }
    progress.done = file.size;
    report(progress);
  }

  void download_blob(RemoteRepo& remote, const std::string& commit, const RepoFile& file,
                     DownloadProgress& progress) const {
    const std::filesystem::path path = cache_.partial_blob(file);
    OutputFile partial(path);
    if (partial.size() > file.size) partial.clear();
    const auto on_growth = [&] {
      progress.done = partial.size();
      progress.resumed = std::min(progress.resumed, progress.done);
      if (progress.done < file.size) report(progress);
    };
    while (true) {
      progress.resumed = partial.size();
      on_growth();
      remote.download(commit, file, partial, on_growth);
      partial.sync();
      if (checksum_matches(path, file)) break;
      partial.clear();
      if (progress.resumed == 0) {
        fail("{} of {} does not match its checksum, and was discarded; try again", file.path,
             reference_.repo);
      }
      observer_.notify(fmt::format("the saved part of {} was damaged; starting over", file.path));
    }
    cache_.finish_blob(file);
  }

  [[nodiscard]] Listing missing_files(const std::string& commit, const Selection& selection) const {
    Listing missing = selection.files;
    std::erase_if(missing, [&](const RepoFile& file) { return cache_.has_file(commit, file); });
    return missing;
  }

  [[nodiscard]] FetchedModel locate(const std::string& commit, const Selection& selection) const {
    const std::filesystem::path folder = cache_.snapshot(commit);
    if (!selection.entry.empty()) return {.path = folder / selection.entry};
    return {.path = folder, .quantize_to = lower_case(reference_.quant)};
  }

  void report(const DownloadProgress& progress) const {
    if (observer_.progress) observer_.progress(progress);
  }

  Reference reference_;
  const HubSettings& settings_;
  const HubObserver& observer_;
  RepoCache cache_;
};

}  // namespace
}  // namespace hub

FetchedModel fetch_model(std::string_view reference, const HubSettings& settings,
                         const HubObserver& observer) {
  if (settings.cache.empty()) fail("there is no folder for downloads: set HF_HOME or HOME");
  try {
    return hub::Fetch(hub::Reference::parse(reference), settings, observer).run();
  } catch (const std::filesystem::filesystem_error& error) {
    fail("cannot use {} for downloads: {}; HF_HUB_CACHE chooses another folder",
         error.path1().string(), error.code().message());
  }
}

}  // namespace thinbit
