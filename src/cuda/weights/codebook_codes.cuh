#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/device/ptx.cuh"
#include "cuda/weights/tile_format.h"

// A kernel keeps its codebook in the last kCodebookBytes of its dynamic shared memory. A small one
// is repeated word by word to fill them, and neighbouring lanes read different copies: with 16 of
// them, as IQ3_XXS has, no bank conflict is worse than two-way.
namespace thinbit::cuda {

template <Codebook kCodebook>
__device__ const auto kDeviceCodebook = kCodebookWords<kCodebook>;

__device__ __forceinline__ unsigned* shared_codebook() {
  extern __shared__ __align__(16) std::byte dynamic_shared[];
  unsigned bytes = 0;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return reinterpret_cast<unsigned*>(dynamic_shared + bytes - kCodebookBytes);
}

/// Called by the block's first `threads`, which it synchronises. It reads only constants, and
/// does nothing for a layout without a codebook.
template <Layout L>
__device__ __forceinline__ void load_codebook(int threads) {
  if constexpr (L.kind == CodeKind::kCodebook) {
    constexpr unsigned kEntryWords = entry_weights(L.codebook) / 4;
    constexpr unsigned kPitch = (kCodebookBytes >> L.bits) / 4;
    const auto* words = reinterpret_cast<const unsigned*>(&kDeviceCodebook<L.codebook>);
    unsigned* copies = shared_codebook();
#pragma unroll 8
    for (unsigned at = thread_index(); at < kCodebookBytes / 4; at += threads) {
      copies[at] = __ldg(words + at / kPitch * kEntryWords + at % kEntryWords);
    }
    sync_first(threads);
  }
}

/// One lane's share of a tile's CodebookFields.
template <Layout L>
class CodebookCodes {
  static constexpr CodebookFields kFields{L};
  static constexpr int kHighBits = L.bits - 8;
  static constexpr unsigned kEntryPitch = kCodebookBytes >> L.bits;

 public:
  __device__ CodebookCodes(const std::byte* tile, int lane)
      : own_copy_(shared_address(shared_codebook()) + 4 * lane % kEntryPitch) {
    const int holder = kFields.holders == kWarpLanes ? lane : lane / 2;
    *reinterpret_cast<uint4*>(low_) = load_as<uint4>(tile + 16 * holder);
    if constexpr (kHighBits >= 2) two_bits_ = load_as<unsigned>(tile + kFields.two_at + 4 * holder);
    if constexpr (kHighBits % 2 == 1) {
      const unsigned nibbles = load_as<std::uint16_t>(tile + kFields.one_at + 2 * holder);
      top_bits_ = __byte_perm(nibbles, nibbles >> 4, 0x5140);
    }
    load_signs(tile + kFields.signs_at, lane);
  }

  /// An operand's four bytes, times 2^place.
  [[nodiscard]] __device__ unsigned codes(int block, int operand, int place) const {
    unsigned bytes = 0;
    asm("ld.shared.u32 %0, [%1];" : "=r"(bytes) : "r"(entry_address(block, operand)));
    const unsigned flips = flip_mask(block, operand);
    return ((bytes & ~flips) | (flipped(L.codebook, bytes) & flips)) << place;
  }

 private:
  /// One dot product picks an index out of its word, scales it and adds the base.
  [[nodiscard]] __device__ unsigned entry_address(int block, int operand) const {
    if constexpr (kHighBits == 0) {
      return __dp4a(low_[block], kEntryPitch << 8 * operand, own_copy_);
    } else {
      const unsigned high = (two_bits_ >> 2 * block & 0x03030303U) |
                            (top_bits_ >> block & 0x01010101U) << (kHighBits - 1);
      const unsigned two_indices = __byte_perm(low_[block], high, operand < 2 ? 0x5140 : 0x7362);
      return __dp2a_lo(two_indices, kEntryPitch << 8 * (operand % 2), own_copy_);
    }
  }

  __device__ void load_signs(const std::byte* field, int lane) {
    if constexpr (L.signs == Signs::kEach) {
      *reinterpret_cast<uint2*>(signs_) = load_as<uint2>(field + 8 * lane);
    } else if constexpr (L.signs == Signs::kEvenParity) {
      const auto first_two = load_as<unsigned>(field + 4 * lane);
      const unsigned third = load_as<std::uint16_t>(field + CodebookFields::kThirdAt + 2 * lane);
      const unsigned parity =
          load_as<std::uint16_t>(field + CodebookFields::kParityAt + lane / 2 * 2);
      const unsigned last_two =
          __byte_perm(third, first_two ^ first_two >> 16 ^ third ^ parity, 0x5410);
      signs_[0] = __byte_perm(first_two, last_two, 0x6420);
      signs_[1] = __byte_perm(first_two, last_two, 0x7531);
    } else if constexpr (L.signs == Signs::kBy8) {
      signs_[0] = load_as<std::uint16_t>(field + lane / 2 * 2);
    } else {
      signs_[0] = load_as<std::uint8_t>(field + lane / 4);
    }
  }

  /// All ones in the bytes that are flipped.
  [[nodiscard]] __device__ unsigned flip_mask(int block, int operand) const {
    const int index = kBlockOperands * block + operand;
    if constexpr (L.signs == Signs::kEach || L.signs == Signs::kEvenParity) {
      return spread_byte_signs(signs_[index / 8] << (7 - index % 8));
    } else {
      const int bit = L.signs == Signs::kBy8 ? index : 2 * block + operand % 2;
      return static_cast<int>(signs_[0] << (31 - bit)) >> 31;
    }
  }

  alignas(16) unsigned low_[kTileBlocks];
  alignas(8) unsigned signs_[2];
  unsigned two_bits_ = 0;
  unsigned top_bits_ = 0;
  unsigned own_copy_;
};

}  // namespace thinbit::cuda
