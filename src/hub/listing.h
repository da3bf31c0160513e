#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace thinbit::hub {

inline constexpr std::size_t kMaxListingBytes = std::size_t{64} << 20;

struct RepoFile {
  std::string path;  ///< relative, and never leads upwards
  std::uint64_t size = 0;
  std::string git_sha1;
  std::string lfs_sha256;  ///< empty for a file kept in git itself
  std::string xet_hash;    ///< only passed on to huggingface_hub

  /// The digest of the contents, and so the name of their blob in the cache.
  [[nodiscard]] const std::string& checksum() const {
    return lfs_sha256.empty() ? git_sha1 : lfs_sha256;
  }

  /// A gated repository may list its files to anyone, but with their checksums masked.
  [[nodiscard]] bool has_checksum() const;
};

/// The files of a repository at one commit.
using Listing = std::vector<RepoFile>;

[[nodiscard]] bool is_commit(std::string_view text);

/// From the answer to /api/models/REPO/revision/REVISION.
[[nodiscard]] std::string parse_commit(std::string_view json);

/// From one page of the answer to /api/models/REPO/tree/COMMIT.
[[nodiscard]] Listing parse_tree_page(std::string_view json);

/// From and to the cache's trees/COMMIT.json.
[[nodiscard]] Listing parse_cached_tree(std::string_view json);
[[nodiscard]] std::string format_cached_tree(const Listing& listing);

}  // namespace thinbit::hub
