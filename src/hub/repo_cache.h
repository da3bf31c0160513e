#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/listing.h"

namespace thinbit::hub {

/// One repository's part of the cache that all Hugging Face clients share:
///
///     models--OWNER--NAME/blobs/CHECKSUM           contents; CHECKSUM.incomplete until verified
///     models--OWNER--NAME/snapshots/COMMIT/PATH    a relative link to a blob
///     models--OWNER--NAME/trees/COMMIT.json        every file of the commit, fetched or not
///     models--OWNER--NAME/refs/main                a commit
///     .locks/models--OWNER--NAME/CHECKSUM.lock     held while that blob is written
class RepoCache {
 public:
  RepoCache(const std::filesystem::path& root, std::string_view repo);

  [[nodiscard]] std::filesystem::path snapshot(const std::string& commit) const;
  [[nodiscard]] std::filesystem::path partial_blob(const RepoFile& file) const;
  [[nodiscard]] std::filesystem::path lock_file(const RepoFile& file) const;

  /// Those that have a snapshot: the main branch's, then the others from the newest.
  [[nodiscard]] std::vector<std::string> commits() const;

  /// Empty if none was saved, or it cannot be understood.
  [[nodiscard]] std::optional<Listing> saved_listing(const std::string& commit) const;

  /// The files that a snapshot holds, without checksums.
  [[nodiscard]] Listing scan(const std::string& commit) const;

  [[nodiscard]] bool has_file(const std::string& commit, const RepoFile& file) const;
  [[nodiscard]] bool has_blob(const RepoFile& file) const;

  /// Creates the folders, and fails if the disk has no room for what is missing of `files`.
  void prepare_for(const Listing& files) const;

  void save_listing(const std::string& commit, const Listing& listing) const;
  void finish_blob(const RepoFile& file) const;
  void link_blob(const std::string& commit, const RepoFile& file) const;
  void set_main(const std::string& commit) const;

 private:
  [[nodiscard]] std::filesystem::path blob(const RepoFile& file) const;
  [[nodiscard]] std::filesystem::path tree(const std::string& commit) const;
  [[nodiscard]] std::string main_commit() const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace thinbit::hub
