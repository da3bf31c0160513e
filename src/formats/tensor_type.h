#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/half.h"
#include "formats/layouts/layout.h"

namespace thinbit {

inline constexpr std::size_t kSliceWeights = 128;
inline constexpr std::size_t kMaxBlockWeights = 256;

/// 128 consecutive weights of one row, in the terms of their Layout: what a reader makes of a
/// file's blocks, and what a back end packs. Entries that the layout does not use are unspecified.
struct Slice {
  std::array<std::uint8_t, kSliceWeights> codes;
  /// In place of codes, a codebook's index for each 4 or 8 weights, and every weight's sign, lowest
  /// bit first, even where the layout stores fewer.
  std::array<std::uint16_t, kSliceWeights / 4> entries;
  std::array<std::uint8_t, kSliceWeights / 8> signs;
  std::array<Half, 4> scales;  ///< one per group, or with sub-scales only the first
  std::array<Half, 4> minima;
  std::array<std::int8_t, 8> sub_scales;  ///< the bits of s, as ScaleKind describes it
  std::array<std::uint8_t, 8> sub_minima;
};

/// One way in which a file stores weights.
struct TensorType {
  std::string_view name;
  std::uint32_t gguf_id;
  std::size_t block_weights;
  std::size_t block_bytes;
  Layout layout;

  /// Turns the whole blocks in `row` into ceil(weights / 128) slices. In a last, partial slice the
  /// missing weights get zero codes, scales and minima. Null for float types, whose bytes are
  /// already their layout.
  void (*read_slices)(std::span<const std::byte> row, Slice* slices);

  /// Where a block has its fp16 scale, or its 8-bit float scales; and its fp16 minimum, if any.
  std::size_t scale_offset = 0;
  std::size_t minimum_offset = 0;
  /// Replaces an fp16 scale that lies in pieces, and so has no offset. Null for other types.
  void (*set_scale)(Half scale, std::byte* block) = nullptr;

  /// Whether the type has no way to hold code 3, although its layout has two bits.
  bool only_ternary = false;

  /// Packs one block, from its codes and its one scale. Null if the type has no writer.
  void (*write_block)(const std::uint8_t* codes, Half scale, std::byte* block) = nullptr;

  /// In either case.
  [[nodiscard]] bool is_called(std::string_view text) const;

  [[nodiscard]] constexpr std::size_t row_bytes(std::size_t columns) const {
    return columns / block_weights * block_bytes;
  }
};

/// Every type that can be read.
std::span<const TensorType* const> tensor_types();

/// The type called `name`, in either case. Fails, listing the names, if there is none.
const TensorType& tensor_type(std::string_view name);

/// The type that GGUF numbers `id`; for 42, llama.cpp's. Fails, naming it, if it cannot be read.
const TensorType& gguf_tensor_type(std::uint32_t id);

/// The same, but null if it cannot be read.
const TensorType* find_gguf_tensor_type(std::uint32_t id);

/// The first values.size() weights of a slice, in whole groups, before any Matrix::scale.
void dequantize(const Layout& layout, const Slice& slice, std::span<float> values);

/// What the sub-scale with these bits multiplies its group's levels by.
float sub_scale_factor(const Layout& layout, std::uint8_t bits);

/// The values of the whole blocks in `row`, before any Matrix::scale.
void dequantize(const TensorType& type, std::span<const std::byte> row, std::span<float> values);

}  // namespace thinbit
