#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "formats/metadata.h"
#include "formats/tensor_type.h"

namespace thinbit::test {

using Bytes = std::vector<std::byte>;

/// Appends a number, or a string after its length, as GGUF encodes them.
template <class T>
void append(Bytes& bytes, const T& value) {
  std::span<const std::byte> encoded;
  if constexpr (std::is_arithmetic_v<T>) {
    encoded = std::as_bytes(std::span(&value, 1));
  } else {
    encoded = std::as_bytes(std::span(std::string_view(value)));
    append(bytes, std::uint64_t{encoded.size()});
  }
  for (const std::byte byte : encoded) bytes.push_back(byte);
}

template <class T>
constexpr std::uint32_t value_type_id() {
  using enum ValueType;
  ValueType type = kString;
  if constexpr (std::is_same_v<T, bool>) {
    type = kBool;
  } else if constexpr (std::is_floating_point_v<T>) {
    type = sizeof(T) == 4 ? kFloat32 : kFloat64;
  } else if constexpr (std::is_signed_v<T>) {
    type = sizeof(T) == 1 ? kInt8 : sizeof(T) == 2 ? kInt16 : sizeof(T) == 4 ? kInt32 : kInt64;
  } else if constexpr (std::is_unsigned_v<T>) {
    type = sizeof(T) == 1 ? kUint8 : sizeof(T) == 2 ? kUint16 : sizeof(T) == 4 ? kUint32 : kUint64;
  }
  return static_cast<std::uint32_t>(type);
}

/// Builds a GGUF file. It checks nothing and every field is open, so it builds broken files too.
struct GgufWriter {
  struct Entry {
    std::string key;
    std::uint32_t type_id = 0;
    Bytes value;
  };

  struct Tensor {
    std::string name;
    std::uint32_t type_id = 0;
    std::vector<std::uint64_t> shape;  ///< outermost first: {rows, columns}
    Bytes data;
    std::optional<std::uint64_t> offset;  ///< written instead of the true one
    std::optional<std::uint32_t> rank;    ///< likewise
  };

  std::uint32_t version = 3;
  std::optional<std::uint64_t> tensor_count;  ///< written instead of the true one
  std::optional<std::uint64_t> entry_count;   ///< likewise
  std::size_t alignment = 32;                 ///< does not set general.alignment
  bool pad_tensors = true;
  std::vector<Entry> entries;
  std::vector<Tensor> tensors;

  /// Adds or replaces a key. The C++ type decides the GGUF type: 1U is a u32, 1.0F an f32.
  template <class T>
  void set(std::string_view key, const T& value) {
    Bytes encoded;
    append(encoded, value);
    set_encoded(key, value_type_id<T>(), std::move(encoded));
  }

  template <class T>
  void set(std::string_view key, const std::vector<T>& values) {
    Bytes encoded;
    append(encoded, value_type_id<T>());
    append(encoded, std::uint64_t{values.size()});
    for (const auto& value : values) append<T>(encoded, value);
    set_encoded(key, static_cast<std::uint32_t>(ValueType::kArray), std::move(encoded));
  }

  void set_encoded(std::string_view key, std::uint32_t type_id, Bytes value);

  /// Removes the key or the tensor called `name`.
  void erase(std::string_view name);

  Tensor& add_tensor(std::string name, const TensorType& type, std::vector<std::uint64_t> shape,
                     std::span<const std::byte> data);
  Tensor& tensor(std::string_view name);

  /// Deals the tensors out, in order, to `count` shards with their split.* keys.
  [[nodiscard]] std::vector<GgufWriter> split(std::size_t count) const;

  /// Everything before the padding that precedes the tensors' data.
  [[nodiscard]] Bytes header() const;
  [[nodiscard]] Bytes bytes() const;
  void write(const std::filesystem::path& path) const;
};

}  // namespace thinbit::test
