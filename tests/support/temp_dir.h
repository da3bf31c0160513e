#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace thinbit::test {

/// A fresh folder, removed with its contents at the end of the scope.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

  /// Creates or replaces the file `name`, with any folders above it, and returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view text);
  std::filesystem::path write(const std::filesystem::path& name, std::span<const std::byte> bytes);

 private:
  std::filesystem::path path_;
};

}  // namespace thinbit::test
