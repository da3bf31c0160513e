#pragma once

#include <cfloat>
#include <cmath>

#include "cuda/device/float_math.cuh"

namespace thinbit::cuda {

/// The i-th of a lane's queries, among those of its warp.
__device__ __forceinline__ int lane_query(int i) { return 8 * i + lane_index() / 4; }

/// Starts copying a warp's kCount queries to rows of shared memory.
template <int kWidth, int kCount, class Queries, class Rows>
__device__ __forceinline__ void copy_queries(const Queries& queries, Rows rows) {
  constexpr int kPieces = kWidth / 8;
  for (int i = lane_index(); i < kCount * kPieces; i += 32) {
    copy_async(rows.piece(i / kPieces, i % kPieces),
               queries.template halves<kWidth>(i / kPieces) + i % kPieces * 8, true);
  }
}

/// The positions that a query sees: the `count` that end with `last`.
struct Visible {
  int last;
  unsigned count;
};

/// One warp's online softmax for kTiles * 16 queries, kPositions of the context at a time, with
/// kWidth dimensions of the output. Scores and output are accumulators of mma or wgmma: lane 4g + q
/// has queries g and g + 8 of each tile.
template <int kTiles, int kPositions, int kWidth>
class FlashSoftmax {
 public:
  static constexpr int kEights = kPositions / 8;

  /// The top is finite, since a window may hide all of a query's first positions.
  __device__ FlashSoftmax() {
#pragma unroll
    for (auto& tops : top_) tops[0] = tops[1] = -FLT_MAX;
  }

  /// Counts a query's sink, as one position with no value.
  __device__ void start_from(int tile, int half, float sink) {
    top_[tile][half] = sink;
    total_[tile][half] = lane_index() % 4 == 0 ? 1 : 0;
  }

  /// Of the positions from `first` on, hides those that are not visible to each query.
  __device__ void mask(int first, const Visible (&visible)[kTiles][2]) {
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
#pragma unroll
      for (int i = 0; i < 4 * kEights; ++i) {
        const int position = first + 2 * (lane_index() % 4) + 8 * (i / 4) + i % 2;
        const auto [last, count] = visible[t][i % 4 / 2];
        if (static_cast<unsigned>(last - position) >= count) scores[t][i / 4][i % 4] = -INFINITY;
      }
    }
  }

  /// Turns the scores into weights. The output is not yet at their scale: see rescale().
  __device__ __forceinline__ void weigh() {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) weigh(i / 2, i % 2);
  }

  __device__ __forceinline__ void rescale() {
#pragma unroll
    for (int t = 0; t < kTiles; ++t) {
#pragma unroll
      for (int i = 0; i < kWidth / 2; ++i) output[t][i / 4][i % 4] *= decay_[t][i % 4 / 2];
    }
  }

  /// The weights of 16 positions, as an A operand.
  [[nodiscard]] __device__ uint4 weights(int tile, int sixteen) const {
    const float (&near)[4] = scores[tile][2 * sixteen];
    const float (&far)[4] = scores[tile][2 * sixteen + 1];
    return {pack_halves(near[0], near[1]), pack_halves(near[2], near[3]),
            pack_halves(far[0], far[1]), pack_halves(far[2], far[3])};
  }

  /// Writes the first `size` dimensions of query 16 * tile + 8 * half + g, through the `gate` if
  /// that is not null. Called by the whole warp.
  __device__ void store(int tile, int half, const float* gate, float* target, int size) {
    const float inverse = fast_divide(1, lane_sum<1, 4>(total_[tile][half]));
    const auto for_each_pair = [&](auto visit) {
#pragma unroll
      for (int eight = 0; eight < kWidth / 8; ++eight) {
        const int dimension = 8 * eight + 2 * (lane_index() % 4);
        if (dimension < size) visit(dimension, output[tile][eight] + 2 * half);
      }
    };
    if (gate != nullptr) {
      for_each_pair([&](int dimension, float* two) {
        const auto [first, second] = load_as<float2>(gate + dimension);
        two[0] *= sigmoid(first);
        two[1] *= sigmoid(second);
      });
    }
    for_each_pair([&](int dimension, const float* two) {
      *reinterpret_cast<float2*>(target + dimension) = {two[0] * inverse, two[1] * inverse};
    });
  }

  float scores[kTiles][kEights][4];
  float output[kTiles][kWidth / 8][4] = {};

 private:
  __device__ __forceinline__ void weigh(int tile, int half) {
    float top = top_[tile][half];
#pragma unroll
    for (const auto& eight : scores[tile])
      top = fmaxf(top, fmaxf(eight[2 * half], eight[2 * half + 1]));
    top = lane_max<1, 4>(top);
    decay_[tile][half] = fast_exp2(top_[tile][half] - top);
    top_[tile][half] = top;
    float total = total_[tile][half] * decay_[tile][half];
#pragma unroll
    for (int i = 0; i < 2 * kEights; ++i) {
      float& score = scores[tile][i / 2][2 * half + i % 2];
      score = fast_exp2(score - top);
      total += score;
    }
    total_[tile][half] = total;
  }

  float top_[kTiles][2];
  float total_[kTiles][2] = {};  // the softmax denominator over this lane's positions
  float decay_[kTiles][2];
};

}  // namespace thinbit::cuda
