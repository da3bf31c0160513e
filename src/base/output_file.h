#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace thinbit {

/// A file open for writing, created if it is absent and never emptied by opening it. Every failure
/// names the path and the cause.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  /// The size when opened, plus what was appended since.
  [[nodiscard]] std::uint64_t size() const { return size_; }

  void append(std::string_view bytes);
  void clear();

  /// Returns once the contents would survive a power cut.
  void sync();

  /// Takes the file's flock, held until it is closed; false if another holds it and `wait` is not
  /// set. On a file system without locks it succeeds, so nothing may rely on it for correctness.
  bool lock(bool wait);

 private:
  [[noreturn]] void fail_to_write() const;

  std::filesystem::path path_;
  int descriptor_;
  std::uint64_t size_ = 0;
};

/// Readers see the old contents or the new, never a part. Creates the folders above `path`.
void replace_file(const std::filesystem::path& path, std::string_view contents);

}  // namespace thinbit
