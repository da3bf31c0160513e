#include "base/output_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace thinbit {

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_to_write();
  struct stat status{};
  if (fstat(descriptor_, &status) == 0) size_ = static_cast<std::uint64_t>(status.st_size);
}

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(size_));
    if (written < 0) {
      if (errno == EINTR) continue;
      fail_to_write();
    }
    bytes.remove_prefix(static_cast<std::size_t>(written));
    size_ += static_cast<std::uint64_t>(written);
  }
}

void OutputFile::clear() {
  if (ftruncate(descriptor_, 0) != 0) fail_to_write();
  size_ = 0;
}

void OutputFile::sync() {
  // EINVAL: the file system has no such notion.
  if (fsync(descriptor_) != 0 && errno != EINVAL) fail_to_write();
}

bool OutputFile::lock(bool wait) {
  while (flock(descriptor_, wait ? LOCK_EX : LOCK_EX | LOCK_NB) != 0) {
    if (errno != EINTR) return errno != EWOULDBLOCK;
  }
  return true;
}

void OutputFile::fail_to_write() const {
  const std::string cause =
      errno == ENOSPC ? "the disk is full" : std::generic_category().message(errno);
  fail("cannot write {}: {}", path_.string(), cause);
}

void replace_file(const std::filesystem::path& path, std::string_view contents) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  const std::filesystem::path draft = fmt::format("{}.{}.tmp", path.string(), gettid());
  try {
    OutputFile file(draft);
    file.clear();
    file.append(contents);
    file.sync();
    std::filesystem::rename(draft, path, error);
    if (error) fail("cannot write {}: {}", path.string(), error.message());
  } catch (const Error&) {
    std::filesystem::remove(draft, error);
    throw;
  }
}

}  // namespace thinbit
