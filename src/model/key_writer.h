#pragma once

#include <memory>
#include <string_view>

#include "formats/gguf/writer.h"

namespace thinbit {

/// Sets the keys of one architecture, in the types that llama.cpp insists on.
struct KeyWriter {
  std::string_view architecture;
  MetadataWriter& metadata;

  template <class T>
  void set(std::string_view key, const T& value) const {
    metadata.set(fmt::format("{}.{}", architecture, key), value);
  }
  void count(std::string_view key, std::size_t value) const {
    set(key, static_cast<std::uint32_t>(value));
  }
  void number(std::string_view key, double value) const { set(key, static_cast<float>(value)); }
};

/// Keys as a reader sees them, with the bytes that they point into.
std::shared_ptr<const Metadata> read_back(const MetadataWriter& writer);

}  // namespace thinbit
