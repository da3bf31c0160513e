#pragma once

#include <filesystem>

#include "hub/listing.h"

namespace thinbit::hub {

/// Whether the bytes at `path` are those of `file`: by SHA-256 if it is kept in LFS, else by git's
/// SHA-1 of a blob.
[[nodiscard]] bool checksum_matches(const std::filesystem::path& path, const RepoFile& file);

}  // namespace thinbit::hub
