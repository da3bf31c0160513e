#pragma once

#include <cmath>

#include "cuda/steps/attention/kv_cache.cuh"

namespace thinbit::cuda {

/// A chunk is the keys or the values of 16 positions, of which lane 4g + q takes a quarter of
/// positions g and g + 8, in pieces of eight dimensions. Of a wide head it has the warp's own half.
template <int kWidth>
inline constexpr int kLanePieces = kWidth / head_warps(kWidth) / 32;

/// Which piece of a head is number `index` of a `quarter`. The order means nothing to a dot
/// product. With two neighbours, a lane loads 16 bytes of 8-bit codes, and no type's loads meet
/// worse than two-way bank conflicts.
__device__ __forceinline__ int piece_of(int quarter, int index) {
  return index / 2 * 8 + 2 * quarter + index % 2;
}

/// A chunk in shared memory, each position where it lies.
template <int kWidth, KvType kType>
struct KvChunk {
  using Rows = KvRows<kWidth, /*kQuantized=*/true>;

  /// Eight halves of position g + 8 * half.
  [[nodiscard]] __device__ uint4 piece(int half, int index) const {
    const Rows& rows = positions[half];
    const int first = piece_of(lane_index() % 4, index & ~1);
    const bool second = index % 2 != 0;
    if constexpr (kType == KvType::kF16) return load_as<uint4>(rows.codes(0, first + index % 2));
    const unsigned scale = __half_as_ushort(*rows.scale(0, first));
    if constexpr (kType == KvType::kQ8) {
      const auto codes = load_as<uint4>(rows.codes(0, first));
      return Rows::widen(kType, {second ? codes.z : codes.x, second ? codes.w : codes.y, scale, 0});
    }
    const auto codes = load_as<uint2>(rows.codes(0, first));
    return Rows::widen(kType, {second ? codes.y : codes.x, 0, scale, 0});
  }

  Rows positions[2];
};

/// An fp16 chunk in registers.
template <int kWidth>
struct HeldChunk {
  [[nodiscard]] __device__ uint4 piece(int half, int index) const { return pieces[half][index]; }

  /// Loads this lane's part of `head` as position g + 8 * half.
  __device__ void load(int half, const __half* head) {
#pragma unroll
    for (int index = 0; index < kLanePieces<kWidth>; ++index)
      pieces[half][index] = load_as<uint4>(head + 8 * piece_of(lane_index() % 4, index));
  }

  uint4 pieces[2][kLanePieces<kWidth>] = {};
};

/// Synchronises warps 2i and 2i + 1, on barrier 4 + i. A number in a register would make the block
/// reserve all 16 barriers.
__device__ __forceinline__ void sync_pair() {
  static_assert(kDecodeWarps == 8);
  const unsigned pair = thread_index() / (2 * kWarpLanes);
  if (pair == 0) sync_first<4>(2 * kWarpLanes);
  if (pair == 1) sync_first<5>(2 * kWarpLanes);
  if (pair == 2) sync_first<6>(2 * kWarpLanes);
  if (pair == 3) sync_first<7>(2 * kWarpLanes);
}

/// One warp's online softmax for a GQA group. Positions are the mma's rows and heads its
/// columns, so lane 4g + q keeps the state of heads 2q and 2q + 1.
template <int kWidth>
class WarpAttention {
  static constexpr int kPieces = kLanePieces<kWidth>;

 public:
  /// The two warps of a wide head share kScoreFloats at `scores`.
  __device__ explicit WarpAttention(float* scores) : scores_(scores) {}

  /// Counts the sinks of `heads` heads, as one position with no value.
  __device__ void start_from(const float* sinks, int heads) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      top_[i] = sinks[min(2 * (lane_index() % 4) + i, heads - 1)];
      total_[i] = lane_index() < 4 ? 1 : 0;
    }
  }

  /// Scores the keys from `begin` to `end`, at least one of the 16, against this lane's `query`,
  /// that of head lane / 4. Returns their weights as the B operand for add_values.
  template <class Chunk>
  __device__ uint2 weigh(const Chunk& keys, const __half* query, int begin, int end) {
    const int lane = lane_index();
    float even[4] = {};  // two accumulators halve the chain of dependent mma
    float odd[4] = {};
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const auto q =
          load_as<uint4>(query + first_own_dimension<kWidth>() + 8 * piece_of(lane % 4, piece));
      const uint4 upper = keys.piece(0, piece);
      const uint4 lower = keys.piece(1, piece);
      mma_f16(even, {upper.x, lower.x, upper.y, lower.y}, {q.x, q.y});
      mma_f16(odd, {upper.z, lower.z, upper.w, lower.w}, {q.z, q.w});
    }
    float scores[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[i] = even[i] + odd[i];
    if constexpr (head_warps(kWidth) > 1) add_other_half(scores);
    const auto sees = [&](int position) { return position >= begin && position < end; };
    float weights[4];
#pragma unroll
    for (int head = 0; head < 2; ++head) {
      const float upper = sees(lane / 4) ? scores[head] : -INFINITY;
      const float lower = sees(lane / 4 + 8) ? scores[2 + head] : -INFINITY;
      const float top = fmaxf(top_[head], lane_max<4>(fmaxf(upper, lower)));
      const float decay = fast_exp2(top_[head] - top);
      top_[head] = top;
      weights[head] = fast_exp2(upper - top);
      weights[2 + head] = fast_exp2(lower - top);
      total_[head] = total_[head] * decay + weights[head] + weights[2 + head];
#pragma unroll
      for (auto& part : output_) {
        part[head] *= decay;
        part[2 + head] *= decay;
      }
    }
    return {transpose_8x8(pack_halves(weights[0], weights[1])),
            transpose_8x8(pack_halves(weights[2], weights[3]))};
  }

  template <class Chunk>
  __device__ void add_values(const Chunk& values, uint2 weights) {
    const auto transposed = [](unsigned a, unsigned b, unsigned c, unsigned d) {
      return uint4{transpose_8x8(a), transpose_8x8(b), transpose_8x8(c), transpose_8x8(d)};
    };
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const uint4 upper = values.piece(0, piece);
      const uint4 lower = values.piece(1, piece);
      mma_f16(output_[2 * piece], transposed(upper.x, upper.y, lower.x, lower.y), weights);
      mma_f16(output_[2 * piece + 1], transposed(upper.z, upper.w, lower.z, lower.w), weights);
    }
  }

  /// Racecheck reports false hazards unless all pairs pass as many barriers as the first.
  __device__ static void match_barriers(bool had_fewer_chunks) {
    if (head_warps(kWidth) > 1 && had_fewer_chunks) sync_pair();
  }

  /// Writes the first `heads` heads as consecutive partials (see partial_floats).
  __device__ void spill(float* partials, int heads) const {
    const int first = first_own_dimension<kWidth>();
    const int lane = lane_index();
    const int g = lane / 4;
    const float totals[] = {lane_sum<4>(total_[0]), lane_sum<4>(total_[1])};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int head = 2 * (lane % 4) + i;
      if (head >= heads) continue;
      float* partial = partials + head * partial_floats(kWidth);
#pragma unroll
      for (int part = 0; part < 2 * kPieces; ++part) {
        // Undoes the order in which piece_of() and the transposition left the dimensions.
        const int dimension = first + 8 * piece_of(g / 2, part / 2) + 4 * (part % 2) + g % 2;
        partial[dimension] = output_[part][i];
        partial[dimension + 2] = output_[part][2 + i];
      }
      if (g == 0 && first == 0) {
        partial[kWidth] = top_[i];
        partial[kWidth + 1] = totals[i];
      }
    }
  }

 private:
  /// Adds the scores over the other warp's dimensions. They pass through two slots by turns, so
  /// that one barrier is enough.
  __device__ void add_other_half(float (&scores)[4]) {
    constexpr int kWarpFloats = kScoreFloats / 4;
    const int own =
        (slot_ + first_own_dimension<kWidth>() / kMaxWarpWidth) * kWarpFloats + lane_index();
    slot_ ^= 2;
#pragma unroll
    for (int i = 0; i < 4; ++i) scores_[own + kWarpLanes * i] = scores[i];
    sync_pair();
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[i] += scores_[(own ^ kWarpFloats) + kWarpLanes * i];
  }

  float* scores_;
  int slot_ = 0;
  float output_[2 * kPieces][4] = {};
  float top_[2] = {-INFINITY, -INFINITY};
  float total_[2] = {};  // the softmax denominator over this lane's positions
};

}  // namespace thinbit::cuda
