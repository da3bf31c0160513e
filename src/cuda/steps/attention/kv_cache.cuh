#pragma once

#include <cstddef>

#include "cuda/device/quantize.cuh"
#include "cuda/steps/attention/attention_params.h"

namespace thinbit::cuda {

/// The first of a head's dimensions that this warp works on.
template <int kWidth>
__device__ __forceinline__ int first_own_dimension() {
  return static_cast<int>(thread_index() / kWarpLanes % head_warps(kWidth)) * kMaxWarpWidth;
}

/// The keys or the values of one head, from some position to the end of its page, in pieces of
/// eight dimensions. Without kQuantized the type is known to be fp16.
template <int kWidth, bool kQuantized>
class KvRows {
 public:
  /// The keys or values in the cache from `row` on.
  __device__ KvRows(const AttentionStep& step, Row row, int kv_head, HeadRole role) {
    const KvTypes types = kQuantized ? step.cache.types : KvTypes{};
    const std::size_t page = step.sequences.pages[step.sequences.page_index(row)];
    const int before = role == HeadRole::kValue ? kv_bytes(types.keys, kWidth) : 0;
    const std::size_t at =
        (page * step.kv_heads + kv_head) * KvPages{nullptr, types}.position_bytes(kWidth) + before;
    type_ = role == HeadRole::kValue ? types.values : types.keys;
    codes_ = step.cache.pages + at * kPagePositions;
    scales_ = reinterpret_cast<__half*>(codes_ + kPagePositions * code_bytes());
    *this = from_position(row.position % kPagePositions);
  }

  /// So many positions in `memory`: all their codes, and then their scales.
  __device__ KvRows(KvType type, void* memory, int positions = 1)
      : codes_(static_cast<std::byte*>(memory)), type_(type) {
    scales_ = reinterpret_cast<__half*>(codes(positions, 0));
  }

  [[nodiscard]] __device__ KvRows from_position(int position) const {
    KvRows rest = *this;
    rest.codes_ = codes(position, 0);
    rest.scales_ += position * kBlocks;
    return rest;
  }

  /// The same rows from a `dimension` on that begins a block of scales.
  [[nodiscard]] __device__ KvRows from_dimension(int dimension) const {
    KvRows rest = *this;
    rest.codes_ = codes(0, dimension / 8);
    rest.scales_ += dimension / kKvBlockValues;
    return rest;
  }

  [[nodiscard]] __device__ KvType type() const { return kQuantized ? type_ : KvType::kF16; }

  [[nodiscard]] __device__ std::byte* codes(int position, int piece) const {
    return codes_ + position * code_bytes() + piece * code_bits(type());
  }

  [[nodiscard]] __device__ const __half* scale(int position, int piece) const {
    return scales_ + position * kBlocks + piece / 4;
  }

  /// A piece as it is stored: eight halves, or codes in x and y with their scale in z. It is kept
  /// apart from widen() so that nothing waits for the load. All zeros widens to zeros.
  [[nodiscard]] __device__ uint4 load(int position, int piece) const {
    const std::byte* at = codes(position, piece);
    if (type() == KvType::kF16) return load_as<uint4>(at);
    const uint2 bits = type() == KvType::kQ8 ? load_as<uint2>(at) : uint2{load_as<unsigned>(at), 0};
    return {bits.x, bits.y, __half_as_ushort(*scale(position, piece)), 0};
  }

  /// A loaded piece as eight halves.
  __device__ static uint4 widen(KvType type, uint4 piece) {
    if (!kQuantized || type == KvType::kF16) return piece;
    // Under the exponent of 1024, a code is the fp16 number 1024 + code.
    const auto scale = bit_cast<__half2>(piece.z * 0x10001);
    const auto two = [&](unsigned biased, float zero) {
      return bit_cast<unsigned>(
          __hmul2(__hsub2(bit_cast<__half2>(biased), __float2half2_rn(1024 + zero)), scale));
    };
    if (type == KvType::kQ8) {
      const auto bytes = [&](unsigned four, unsigned selector) {
        return two(__byte_perm(four ^ 0x80808080U, 0x64646464, selector), 128);
      };
      return {bytes(piece.x, 0x4140), bytes(piece.x, 0x4342), bytes(piece.y, 0x4140),
              bytes(piece.y, 0x4342)};
    }
    const auto nibbles = [&](int shift) {
      return two((piece.x >> shift & 0x000f000fU) | 0x64006400U, 8);
    };
    return {nibbles(0), nibbles(4), nibbles(8), nibbles(12)};
  }

  /// Encodes a head from shared memory as the first position. Called by a whole warp.
  __device__ void store(const float* head) const {
#pragma unroll
    for (int first = 0; first < kWidth / 8; first += kWarpLanes)
      store_piece(head, first + lane_index());
  }

  /// Stores as the first position the single one that this warp has encoded in `memory`.
  __device__ void copy_single(void* memory) const {
    const KvRows single(type(), memory);
    __syncwarp();
#pragma unroll
    for (int first = 0; first < kWidth / 8; first += kWarpLanes) {
      if (const int at = 16 * (first + lane_index()); at < code_bytes())
        *reinterpret_cast<uint4*>(codes_ + at) = load_as<uint4>(single.codes_ + at);
    }
    if (type() != KvType::kF16 && lane_index() < kBlocks)
      scales_[lane_index()] = single.scales_[lane_index()];
  }

 private:
  static constexpr int kBlocks = kWidth / kKvBlockValues;

  [[nodiscard]] __device__ int code_bytes() const { return kWidth / 8 * code_bits(type()); }

  /// Lanes past the last piece repeat the work, and store nothing.
  __device__ void store_piece(const float* head, int index) const {
    const int piece = index % (kWidth / 8);
    const bool stores = index < kWidth / 8;
    const auto low = load_as<float4>(head + 8 * piece);
    const auto high = load_as<float4>(head + 8 * piece + 4);
    const float values[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    if (type() == KvType::kF16) {
      const uint4 halves{pack_halves(low.x, low.y), pack_halves(low.z, low.w),
                         pack_halves(high.x, high.y), pack_halves(high.z, high.w)};
      if (stores) *reinterpret_cast<uint4*>(codes(0, piece)) = halves;
      return;
    }
    const float peak = block_peak(values);
    const float scale = type() == KvType::kQ8 ? fabsf(peak) / 127 : peak / -8;
    const float inverse = scale != 0 ? 1 / scale : 0;
    unsigned words[2] = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (type() == KvType::kQ8) {
        words[i / 4] |= (__float2int_rz(roundf(values[i] * inverse)) & 0xff) << 8 * (i % 4);
      } else {
        words[0] |= min(15U, __float2uint_rz(values[i] * inverse + 8.5F))
                    << (4 * (i / 2) + 16 * (i % 2));
      }
    }
    if (!stores) return;
    auto* out = reinterpret_cast<unsigned*>(codes(0, piece));
    out[0] = words[0];
    if (type() == KvType::kQ8) out[1] = words[1];
    if (piece % 4 == 0) scales_[piece / 4] = __float2half_rn(scale);
  }

  /// The first value of the largest magnitude, or a NaN, in the block that four lanes hold.
  __device__ static float block_peak(const float (&values)[8]) {
    const auto first_of_largest = [](float first, float second) {
      return (__float_as_uint(second) << 1) > (__float_as_uint(first) << 1) ? second : first;
    };
    float peak = values[0];
#pragma unroll
    for (int i = 1; i < 8; ++i) peak = first_of_largest(peak, values[i]);
    peak = across_lanes<1, 4>(peak, first_of_largest);
    return __shfl_sync(kAllLanes, peak, 0, 4);  // the first lane has met the others in order
  }

  std::byte* codes_;
  __half* scales_;
  KvType type_;
};

}  // namespace thinbit::cuda
