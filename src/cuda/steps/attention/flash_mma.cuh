#pragma once

#include <type_traits>

#include "cuda/steps/attention/flash_plan.h"
#include "cuda/steps/attention/flash_softmax.cuh"
#include "cuda/steps/attention/kv_cache.cuh"

// Flash attention by mma.sync, for every card. Keys load while values are multiplied, and values
// while keys are. A class such as PagedQueries says where they are, and which each query sees.
namespace thinbit::cuda {

/// Rows of kWidth halves in shared memory, in pieces of eight. Pieces are swizzled so that the
/// eight rows of one ldmatrix lie in different banks.
template <int kWidth>
struct SharedRows {
  static constexpr int kPieces = shared_width(kWidth) / 8;

  [[nodiscard]] __device__ uint4* piece(int row, int index) const {
    return pieces + row * kPieces + (index ^ row % 8);
  }

  /// The 16 x 16 square at (16 * row_step, 16 * step), as four 8 x 8 matrices: down and then across
  /// if kDownFirst, else across and then down.
  template <bool kDownFirst, bool kTransposed>
  [[nodiscard]] __device__ uint4 square(int row_step, int step) const {
    const int lane = lane_index();
    const int down = kDownFirst ? lane / 8 % 2 : lane / 16;
    const int across = kDownFirst ? lane / 16 : lane / 8 % 2;
    // The swizzle touches only step % 4, so all squares are constant offsets from four addresses.
    return load_matrices<kTransposed>(
        shared_address(piece(8 * down + lane % 8, 2 * (step % 4) + across)) +
        16 * (16 * row_step * kPieces + step / 4 * 8));
  }

  uint4* pieces;
};

/// A warp's queries in shared memory, as A operands.
template <int kWidth, int kTiles>
class SharedQueries {
 public:
  template <class Queries>
  __device__ SharedQueries(const Queries& queries, uint4* memory)
      : rows_{memory + warp_index() * 16 * kTiles * SharedRows<kWidth>::kPieces} {
    copy_queries<kWidth, 16 * kTiles>(queries, rows_);
  }

  [[nodiscard]] __device__ uint4 operand(int tile, int step) const {
    return rows_.template square<true, false>(tile, step);
  }

 private:
  SharedRows<kWidth> rows_;
};

/// SharedQueries for heads whose keys and values leave no room: the warp's part, in registers.
template <int kWidth>
class RegisterQueries {
 public:
  template <class Queries>
  __device__ RegisterQueries(const Queries& queries, uint4* /*memory*/) {
    const int own = first_own_dimension<kWidth>() + 2 * (lane_index() % 4);
    const std::uint16_t* upper = queries.template halves<kWidth>(lane_index() / 4) + own;
    const std::uint16_t* lower = queries.template halves<kWidth>(lane_index() / 4 + 8) + own;
#pragma unroll
    for (int at = 0; at < kMaxWarpWidth; at += 16) {
      operands_[at / 16] = {load_as<unsigned>(upper + at), load_as<unsigned>(lower + at),
                            load_as<unsigned>(upper + at + 8), load_as<unsigned>(lower + at + 8)};
    }
  }

  [[nodiscard]] __device__ uint4 operand(int /*tile*/, int step) const { return operands_[step]; }

 private:
  uint4 operands_[kMaxWarpWidth / 16];
};

/// scores = queries * keys, over the first kSteps * 16 dimensions of both.
template <int kSteps, int kTiles, int kEights, class Queries, class Rows>
__device__ __forceinline__ void score(float (&scores)[kTiles][kEights][4], const Queries& queries,
                                      Rows keys) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    uint4 a[kTiles];
#pragma unroll
    for (int t = 0; t < kTiles; ++t) a[t] = queries.operand(t, step);
#pragma unroll
    for (int sixteen = 0; sixteen < kEights / 2; ++sixteen) {
      const uint4 b = keys.template square<false, false>(sixteen, step);
#pragma unroll
      for (int t = 0; t < kTiles; ++t) {
        if (step == 0) {
#pragma unroll
          for (int i = 0; i < 8; ++i) scores[t][2 * sixteen + i / 4][i % 4] = 0;
        }
        mma_f16(scores[t][2 * sixteen], a[t], {b.x, b.y});
        mma_f16(scores[t][2 * sixteen + 1], a[t], {b.z, b.w});
      }
    }
  }
}

template <int kTiles, int kPositions, int kWidth, class Rows>
__device__ __forceinline__ void add_values(FlashSoftmax<kTiles, kPositions, kWidth>& softmax,
                                           Rows values) {
#pragma unroll
  for (int sixteen = 0; sixteen < kPositions / 16; ++sixteen) {
    uint4 a[kTiles];
#pragma unroll
    for (int t = 0; t < kTiles; ++t) a[t] = softmax.weights(t, sixteen);
#pragma unroll
    for (int step = 0; step < kWidth / 16; ++step) {
      const uint4 b = values.template square<true, true>(sixteen, step);
#pragma unroll
      for (int t = 0; t < kTiles; ++t) {
        mma_f16(softmax.output[t][2 * step], a[t], {b.x, b.y});
        mma_f16(softmax.output[t][2 * step + 1], a[t], {b.z, b.w});
      }
    }
  }
}

/// The two warps of a wide head each offer their part of the scores in shared memory, and after a
/// barrier add the other's.
template <int kEights>
__device__ __forceinline__ void offer_scores(const float (&scores)[kEights][4], uint4* memory) {
  const int own = static_cast<int>(threadIdx.x);
#pragma unroll
  for (int eight = 0; eight < kEights; ++eight)
    memory[eight * blockDim.x + own] = bit_cast<uint4>(scores[eight]);
}
template <int kEights>
__device__ __forceinline__ void add_offered_scores(float (&scores)[kEights][4],
                                                   const uint4* memory) {
  const int other = static_cast<int>(threadIdx.x ^ kWarpLanes);
#pragma unroll
  for (int eight = 0; eight < kEights; ++eight) {
    const auto [x, y, z, w] = bit_cast<float4>(memory[eight * blockDim.x + other]);
    scores[eight][0] += x;
    scores[eight][1] += y;
    scores[eight][2] += z;
    scores[eight][3] += w;
  }
}

template <template <int> class Queries, int kWidth, bool kQuantized>
__device__ __forceinline__ void attend_by_mma(const typename Queries<1>::Params& p, uint4* shared) {
  constexpr bool kWide = head_warps(kWidth) > 1;
  constexpr int kWarpWidth = kWidth / head_warps(kWidth);
  constexpr int kPositions = flash_positions(kWidth);
  constexpr int kTiles = flash_queries(kWidth) / 64;
  using Operands = std::conditional_t<kWidth >= kMaxWarpWidth, RegisterQueries<kWidth>,
                                      SharedQueries<kWidth, kTiles>>;
  using Rows = SharedRows<kWidth>;
  const Rows keys{shared};
  const Rows values{keys.piece(kPositions, 0)};
  uint4* const rest = values.piece(kPositions, 0);
  const int dimension = first_own_dimension<kWidth>();

  pdl_launch_dependents();
  const Queries<kTiles> queries(p, flash_queries(kWidth),
                                warp_index() / head_warps(kWidth) * 16 * kTiles);
  pdl_wait();
  if (!queries.admit()) return;
  const Operands operands(queries, rest);
  const auto load = [&](Rows target, int position, HeadRole role) {
    queries.template load<kWidth, kQuantized, kPositions, flash_threads(kWidth)>(target, position,
                                                                                 role);
  };

  FlashSoftmax<kTiles, kPositions, kWarpWidth> softmax;
  queries.count_sinks(softmax);
  int position = queries.first_position(kPositions);
  load(keys, position, HeadRole::kKey);
  for (; position <= queries.last_position(); position += kPositions) {
    wait_for_copies();
    __syncthreads();  // the keys have landed, and no warp still reads the old values
    load(values, position, HeadRole::kValue);
    score<kWarpWidth / 16>(softmax.scores, operands, Rows{keys.piece(0, dimension / 8)});
    if constexpr (kWide) offer_scores(softmax.scores[0], rest);
    wait_for_copies();
    __syncthreads();  // the values have landed, and no warp still reads the keys
    if (position + kPositions <= queries.last_position())
      load(keys, position + kPositions, HeadRole::kKey);
    if constexpr (kWide) add_offered_scores(softmax.scores[0], rest);
    queries.mask(softmax, position);
    softmax.weigh();
    softmax.rescale();
    add_values(softmax, Rows{values.piece(0, dimension / 8)});
  }
  queries.store(softmax, dimension);
}

}  // namespace thinbit::cuda
