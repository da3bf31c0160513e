#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "formats/types/list.h"

// What the readers share. A reader is a struct that mirrors the bytes of one block and has
//
//   kWeights, kLayout
//   scale, and minimum if the layout has one; or set_scale(Half), if the scale lies in pieces
//   read(Slice&, part): a block no larger than a slice fills that `part` of the slice; a larger
//                       block fills the slice from its own 128 weights number `part`.
//   write(codes), if the type can be written: packs the block's kWeights codes
//   kOnlyTernary, if no code is ever 3

namespace thinbit::types {

static_assert(std::endian::native == std::endian::little, "blocks are read as they are stored");

template <std::size_t kCount>
using Bytes = std::array<std::uint8_t, kCount>;

/// An fp16 number at any address.
struct StoredHalf {
  Bytes<2> bytes;

  [[nodiscard]] Half get() const { return std::bit_cast<Half>(bytes); }
  [[nodiscard]] Half negated() const { return {static_cast<std::uint16_t>(get().bits ^ 0x8000U)}; }
};

/// Sixteen bytes that operators treat one by one: a vector register of any baseline x86-64 or ARM.
using Lanes = std::uint8_t __attribute__((vector_size(16)));
inline constexpr std::size_t kLanes = sizeof(Lanes);

/// A 16-byte register as two 64-bit words.
using Words = std::uint64_t __attribute__((vector_size(16)));

inline Lanes load(const std::uint8_t* bytes) {
  Lanes lanes;
  std::memcpy(&lanes, bytes, sizeof lanes);
  return lanes;
}

inline void store(std::uint8_t* bytes, Lanes lanes) { std::memcpy(bytes, &lanes, sizeof lanes); }

/// From each of sixteen bytes, the `kWidth` bits that start at bit `shift`.
template <int kWidth>
Lanes field(const std::uint8_t* bytes, std::size_t shift) {
  // SSE2 cannot shift bytes. Shifting words does as well, since the mask drops what crosses over.
  constexpr std::uint8_t kMask = (1U << kWidth) - 1;
  return std::bit_cast<Lanes>(std::bit_cast<Words>(load(bytes)) >> shift) & kMask;
}

/// For each byte, its fields of `kWidth` bits, lowest first, a byte each.
template <int kWidth>
inline constexpr auto kSpread = [] {
  std::array<Bytes<8 / kWidth>, 256> table{};
  for (std::size_t byte = 0; byte < table.size(); ++byte) {
    for (std::size_t i = 0; i < 8 / kWidth; ++i) {
      table[byte][i] = byte >> (i * kWidth) & ((1U << kWidth) - 1);
    }
  }
  return table;
}();

/// Unpacks consecutive fields of `kWidth` bits, lowest first, into a byte each.
template <int kWidth, std::size_t kCount>
void spread(const Bytes<kCount>& packed, std::uint8_t* codes) {
  constexpr std::size_t kFields = 8 / kWidth;
#pragma GCC unroll 32
  for (std::size_t i = 0; i < kCount; ++i) {
    std::memcpy(codes + i * kFields, kSpread<kWidth>[packed[i]].data(), kFields);
  }
}

/// The inverse of spread().
template <int kWidth, std::size_t kCount>
void gather(const std::uint8_t* codes, Bytes<kCount>& packed) {
  for (std::uint8_t& byte : packed) {
    unsigned fields = 0;
    for (int shift = 0; shift < 8; shift += kWidth) fields |= *codes++ << shift;
    byte = static_cast<std::uint8_t>(fields);
  }
}

/// Byte i holds code i in its low half and code i + 16 in its high half.
struct FourBitCodes {
  Bytes<16> nibbles;

  void read(std::uint8_t* codes) const {
    store(codes, field<4>(nibbles.data(), 0));
    store(codes + kLanes, field<4>(nibbles.data(), 4));
  }

  void write(const std::uint8_t* codes) {
    store(nibbles.data(), load(codes) | load(codes + kLanes) << 4);
  }
};

template <class Block>
void write_block(const std::uint8_t* codes, Half scale, std::byte* bytes) {
  Block block;
  block.scale = std::bit_cast<StoredHalf>(scale);
  block.write(codes);
  std::memcpy(bytes, &block, sizeof block);
}

template <class Block>
void read_blocks(std::span<const std::byte> row, Slice* slices) {
  // Blocks are read in place: a copy on the stack stalls the loads that straddle its stores.
  static_assert(alignof(Block) == 1, "a row may have any alignment");
  const auto* blocks = reinterpret_cast<const Block*>(row.data());
  const std::size_t count = row.size() / sizeof(Block);
  constexpr std::size_t kSlices = std::max<std::size_t>(1, Block::kWeights / kSliceWeights);
  constexpr std::size_t kBlocks = std::max<std::size_t>(1, kSliceWeights / Block::kWeights);

  std::size_t i = 0;
  for (; i + kBlocks <= count; i += kBlocks, slices += kSlices) {
    for (std::size_t part = 0; part < kBlocks * kSlices; ++part) {
      blocks[i + part % kBlocks].read(slices[part % kSlices], part);
    }
  }
  if (i < count) *slices = {};
  for (std::size_t part = 0; part < count % kBlocks; ++part) blocks[i + part].read(*slices, part);
}

template <class Block>
constexpr TensorType block_type(std::string_view name, std::uint32_t gguf_id) {
  TensorType type{.name = name,
                  .gguf_id = gguf_id,
                  .block_weights = Block::kWeights,
                  .block_bytes = sizeof(Block),
                  .layout = Block::kLayout,
                  .read_slices = read_blocks<Block>};
  if constexpr (requires { &Block::set_scale; }) {
    type.set_scale = [](Half scale, std::byte* block) {
      reinterpret_cast<Block*>(block)->set_scale(scale);
    };
  } else {
    type.scale_offset = offsetof(Block, scale);
  }
  if constexpr (Block::kLayout.has_minimum) type.minimum_offset = offsetof(Block, minimum);
  if constexpr (requires { Block::kOnlyTernary; }) type.only_ternary = Block::kOnlyTernary;
  if constexpr (requires(Block block) { block.write(nullptr); }) {
    type.write_block = write_block<Block>;
  }
  return type;
}

}  // namespace thinbit::types
