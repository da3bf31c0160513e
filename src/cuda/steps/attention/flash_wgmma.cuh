#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "cuda/device/slot_queue.cuh"
#include "cuda/device/wgmma.cuh"
#include "cuda/steps/attention/flash_plan.h"
#include "cuda/steps/attention/flash_softmax.cuh"

// Flash attention for Hopper, over fp16 keys and values. Two consumer warpgroups have 64 queries
// each, and a producer fills a ring with keys and values: a warp by TMA where they allow that, or
// else a warpgroup by cp.async. A consumer's softmax of one tile overlaps P * V of the tile before.
namespace thinbit::cuda {

// The product with the values for heads of 72 or 80, as vision encoders have.
#define THINBIT_SUMS_80(j) THINBIT_SUMS_64(j), THINBIT_SUMS_16((j) + 8)
#define THINBIT_LIST_80 THINBIT_LIST_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
THINBIT_DEFINE_WGMMA(80, "{%40,%41,%42,%43}, %44, 1, 1, 1, %45")

/// kRows rows of halves in shared memory as wgmma reads them: slabs of 64 columns, each with the
/// 128-byte swizzle.
template <int kRows>
struct SlabRows {
  static constexpr int kSlabBytes = 128 * kRows;

  [[nodiscard]] __device__ uint4* piece(int row, int index) const {
    return pieces + 8 * (index / 8 * kRows + row) + (index ^ row) % 8;
  }
  [[nodiscard]] __device__ SlabRows from_row(int row) const { return {pieces + 8 * row}; }

  /// Describes 16 columns of the rows, as the operand of a product over those columns.
  [[nodiscard]] __device__ std::uint64_t columns(int step) const {
    return wgmma_descriptor(pieces) + (step / 4 * kSlabBytes + step % 4 * 32) / 16;
  }
  /// Describes 16 rows from `column` on, as the transposed operand of a product over those rows.
  [[nodiscard]] __device__ std::uint64_t rows(int step, int column) const {
    return wgmma_descriptor(pieces, kSlabBytes) + (column / 64 * kSlabBytes + 16 * 128 * step) / 16;
  }

  uint4* pieces;
};

/// SlabRows in slabs of 16 columns, with the 32-byte swizzle, so that a head of 80 needs no
/// padding. Copied by TMA, they take heads of 72 over 4,096 positions from 223 to 171 us on an
/// H200.
template <int kRows>
struct NarrowSlabs {
  static constexpr int kSlabBytes = 32 * kRows;

  [[nodiscard]] __device__ std::uint64_t columns(int step) const {
    return descriptor(16) + step * kSlabBytes / 16;
  }
  [[nodiscard]] __device__ std::uint64_t rows(int step, int column) const {
    return descriptor(kSlabBytes) + (column / 16 * kSlabBytes + 16 * 32 * step) / 16;
  }
  /// See wgmma_descriptor().
  [[nodiscard]] __device__ std::uint64_t descriptor(unsigned slab_bytes) const {
    constexpr std::uint64_t kSwizzle32 = std::uint64_t{3} << 62;
    constexpr std::uint64_t kEightRowStride = std::uint64_t{256 / 16} << 32;
    return kSwizzle32 | kEightRowStride | slab_bytes / 16 << 16 |
           (shared_address(pieces) & 0x3ffff) / 16;
  }

  uint4* pieces;
};

template <template <int> class Queries, int kWidth>
class WgmmaAttention {
  static constexpr int kSharedWidth = shared_width(kWidth);
  static constexpr int kPositions = wgmma_flash_positions(kWidth);
  static constexpr int kProductWidth = kWidth < 128 ? kWidth : 128;
  static constexpr int kConsumerWarps = kWgmmaFlashQueries / 16;
  static constexpr bool kInBulk = Queries<1>::kLoadsInBulk;
  static constexpr int kProducerWarps = kInBulk ? 1 : 4;
  static constexpr int kStages = kWgmmaFlashStages * kSharedWidth / kWidth;
  using KvTile = std::conditional_t<kInBulk, NarrowSlabs<kPositions>, SlabRows<kPositions>>;
  static_assert(kInBulk || kWidth == kSharedWidth);

 public:
  __device__ WgmmaAttention(const typename Queries<1>::Params& p, uint4* shared)
      : queries_(p, kWgmmaFlashQueries, warp_index() % kConsumerWarps * 16),
        query_rows_{shared + kWgmmaFlashStages * kPositions * kSharedWidth / 8},
        ring_(query_rows_.pieces + kWgmmaFlashQueries * kSharedWidth / 8, shared) {}

  __device__ __forceinline__ void run() {
    pdl_launch_dependents();
    ring_.initialize(kProducerWarps, kConsumerWarps);
    __syncthreads();
    pdl_wait();
    if (!queries_.admit()) return;
    if (warp_index() >= kConsumerWarps) {
      shrink_registers<40>();
      if (!kInBulk || warp_index() == kConsumerWarps) produce();
    } else {
      grow_registers<232>();
      consume();
    }
  }

 private:
  [[nodiscard]] __device__ int first_position() const {
    return queries_.first_position(kPagePositions);
  }

  /// A tile's keys are wanted together with the values of the tile before.
  __device__ __forceinline__ void produce() {
    const auto fill = [&](int position, HeadRole role) THINBIT_INLINE {
      const Stage stage = ring_.reserve();
      if constexpr (kInBulk) {
        queries_.template load_in_bulk<kWidth, kPositions>(stage, position, role);
      } else {
#pragma unroll 1
        for (int row = 0; row < kPositions; row += kPagePositions) {
          queries_.template load<kWidth, false, kPagePositions, kProducerWarps * kWarpLanes>(
              tile_in(stage).from_row(row), position + row, role);
        }
        stage.commit_own_copies();
      }
    };
#pragma unroll 1
    for (int position = first_position(); position - kPositions <= queries_.last_position();
         position += kPositions) {
      if (position <= queries_.last_position()) fill(position, HeadRole::kKey);
      if (position > first_position()) fill(position - kPositions, HeadRole::kValue);
    }
    wait_for_copies();
  }

  __device__ __forceinline__ void consume() {
    copy_queries<kWidth, 16>(queries_, query_rows_.from_row(16 * warp_index()));
    queries_.count_sinks(softmax_);
    wait_for_copies();
    fence_async_proxy();
    sync_first(kConsumerWarps * kWarpLanes);

    int position = first_position();
    const Stage first_keys = ring_.acquire();
    fence();
    start_scores(first_keys);
    wgmma_wait<0>();
    first_keys.release();
    weigh(position);
    pack_weights();
    Stage next = ring_.acquire();
#pragma unroll 1
    for (position += kPositions; position <= queries_.last_position(); position += kPositions) {
      const Stage keys = next;
      const Stage values = ring_.acquire();
      fence();
      start_scores(keys);
      start_output(values);
      wgmma_wait<1>();
      weigh(position);
      next = ring_.acquire();  // its loop keeps ptxas from moving the next wait above the softmax
      wgmma_wait<0>();
      keep_here(softmax_.output[0]);
      keys.release();
      values.release();
      softmax_.rescale();
      pack_weights();
    }
    fence();
    start_output(next);
    wgmma_wait<0>();
    keep_here(softmax_.output[0]);
    queries_.store(softmax_, 0);
  }

  __device__ static KvTile tile_in(const Stage& stage) {
    return {reinterpret_cast<uint4*>(stage.memory)};
  }

  /// The products that follow see what cp.async has written, and the registers.
  __device__ static void fence() {
    if constexpr (!kInBulk) fence_async_proxy();
    wgmma_fence();
  }

  __device__ __forceinline__ void start_scores(const Stage& keys) {
    const auto own = query_rows_.from_row(64 * warp_group_);
    wgmma_f16</*kAdds=*/false>(softmax_.scores[0], own.columns(0), tile_in(keys).columns(0));
#pragma unroll
    for (int step = 1; step < kWidth / 16; ++step)
      wgmma_f16</*kAdds=*/true>(softmax_.scores[0], own.columns(step), tile_in(keys).columns(step));
    wgmma_commit();
  }

  __device__ __forceinline__ void start_output(const Stage& values) {
    auto* parts = reinterpret_cast<float (*)[kProductWidth / 8][4]>(softmax_.output[0]);
#pragma unroll
    for (int step = 0; step < kPositions / 16; ++step) {
#pragma unroll
      for (int part = 0; part < kWidth / kProductWidth; ++part) {
        wgmma_f16</*kTransposed=*/true>(parts[part], weights_[step],
                                        tile_in(values).rows(step, part * kProductWidth));
      }
    }
    wgmma_commit();
  }

  __device__ __forceinline__ void weigh(int position) {
    keep_here(softmax_.scores[0]);
    queries_.mask(softmax_, position);
    softmax_.weigh();
    keep_here(softmax_.scores[0]);
  }

  __device__ __forceinline__ void pack_weights() {
#pragma unroll
    for (int step = 0; step < kPositions / 16; ++step) {
      weights_[step] = softmax_.weights(0, step);
      keep_here(weights_[step]);
    }
    keep_here(softmax_.output[0]);
  }

  Queries<1> queries_;
  SlabRows<kWgmmaFlashQueries> query_rows_;
  SlotQueue<kStages, 2 * kPositions * kWidth> ring_;
  int warp_group_ = warp_index() / 4;
  FlashSoftmax<1, kPositions, kWidth> softmax_;
  uint4 weights_[kPositions / 16];
};

}  // namespace thinbit::cuda
