#include "support/temp_dir.h"

#include <fstream>
#include <random>
#include <string>
#include <system_error>

#include "base/error.h"

namespace thinbit::test {

namespace fs = std::filesystem;

TempDir::TempDir() {
  std::random_device entropy;
  do {
    path_ = fs::temp_directory_path() / ("thinbit-test-" + std::to_string(entropy()));
  } while (!fs::create_directory(path_));
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempDir::write(const fs::path& name, std::string_view text) {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  fs::remove(file);  // truncating it instead would spoil any mapping of the old contents
  std::ofstream stream(file, std::ios::binary);
  stream << text << std::flush;
  if (!stream) fail("cannot write {}", file.string());
  return file;
}

fs::path TempDir::write(const fs::path& name, std::span<const std::byte> bytes) {
  return write(name, std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
}

}  // namespace thinbit::test
