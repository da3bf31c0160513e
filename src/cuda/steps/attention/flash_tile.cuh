#pragma once

#include <climits>

#include "cuda/steps/attention/flash_plan.h"
#include "cuda/steps/attention/flash_softmax.cuh"
#include "cuda/steps/attention/kv_cache.cuh"

// What the flash attention kernels share: which queries a block and a warp have, and what they see.
namespace thinbit::cuda {

/// A block's queries.
class QueryTile {
 public:
  /// Later tiles see more context, so they go first.
  __device__ QueryTile(const FlashAttentionParams& p, int size)
      : group_(p.step.heads / p.step.kv_heads) {
    int tile = static_cast<int>(gridDim.y - 1 - blockIdx.y);
    const RowRun* run = p.runs;
    for (; tile * size >= run->count * group_; ++run) tile -= ceil_div(run->count * group_, size);
    first_row_ = run->first;
    first_ = tile * size;
    count_ = min(size, run->count * group_ - first_);
  }

  [[nodiscard]] __device__ bool has(int query) const { return query < count_; }
  /// Queries past the end repeat the last.
  [[nodiscard]] __device__ int row(int query) const { return first_row_ + index(query) / group_; }
  [[nodiscard]] __device__ int head(int query) const {
    return static_cast<int>(blockIdx.x) * group_ + index(query) % group_;
  }

 private:
  [[nodiscard]] __device__ int index(int query) const { return first_ + min(query, count_ - 1); }

  int group_;
  int first_row_;
  int first_;
  int count_;
};

/// A warp's kTiles * 16 queries, from `first` of its block's. Making it reads only the batch's
/// rows, which are written before the PDL chain begins.
template <int kTiles>
class WarpQueries {
 public:
  __device__ WarpQueries(const FlashAttentionParams& p, int block_queries, int first)
      : p_(p), tile_(p, block_queries), first_(first) {
    const Row* rows = p.step.sequences.rows;
    last = rows[tile_.row(block_queries)];
    start = window_start(rows[tile_.row(0)].position, p.step.window);
    first_position_ = rows[tile_.row(first)].position;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i)
      positions_[i / 2][i % 2] = rows[tile_.row(own(i))].position;
  }

  /// One of the warp's queries, as kv_scatter.cu left it.
  template <int kWidth>
  [[nodiscard]] __device__ const std::uint16_t* halves(int index) const {
    const std::size_t row = tile_.row(first_ + index);
    return p_.queries + (row * p_.step.heads + tile_.head(first_ + index)) * kWidth;
  }

  /// Starts copying the queries to rows of shared memory.
  template <int kWidth, class Rows>
  __device__ __forceinline__ void copy_to(Rows rows) const {
    constexpr int kPieces = kWidth / 8;
    for (int i = lane_index(); i < 16 * kTiles * kPieces; i += kWarpLanes) {
      copy_async(rows.piece(i / kPieces, i % kPieces),
                 halves<kWidth>(i / kPieces) + i % kPieces * 8, true);
    }
  }

  template <class Softmax>
  __device__ __forceinline__ void count_sinks(Softmax& softmax) const {
    if (p_.step.sinks == nullptr) return;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i)
      softmax.start_from(i / 2, i % 2, p_.step.sinks[tile_.head(own(i))]);
  }

  /// Masks the scores of the positions from `first` on, unless every query sees them all.
  template <class Softmax>
  __device__ __forceinline__ void mask(Softmax& softmax, int first) const {
    const int window = p_.step.window != 0 ? p_.step.window : INT_MAX;
    if (first + 8 * Softmax::kEights - 1 > first_position_ || last.position - first >= window)
      softmax.mask(first, positions_, window);
  }

  /// Writes the output, which is that of the heads' dimensions from `dimension` on.
  template <class Softmax>
  __device__ __forceinline__ void store(Softmax& softmax, int dimension) const {
    const AttentionStep& step = p_.step;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int row = tile_.row(own(i));
      const int head = tile_.head(own(i));
      softmax.store(i / 2, i % 2, step.gated() ? step.gate(row, head) + dimension : nullptr,
                    step.output_head(row, head) + dimension,
                    tile_.has(own(i)) ? step.head_size - dimension : 0);
    }
  }

  /// Has the kThreads threads that call it load kCount keys or values from `position` on, all in
  /// one page: fp16 asynchronously, quantised types at once. Those past the block's last row become
  /// zero, since a masked weight of 0 times a stale NaN would be NaN.
  template <int kWidth, bool kQuantized, int kCount, int kThreads, class Rows>
  __device__ __forceinline__ void load(Rows target, int position, HeadRole role) const {
    constexpr int kPieces = kWidth / 8;
    const int present = last.position + 1 - position;
    const KvRows<kWidth, kQuantized> page(
        p_.step, {last.sequence, present > 0 ? position : start & -kPagePositions},
        static_cast<int>(blockIdx.x), role);
    const int piece = static_cast<int>(threadIdx.x % kPieces);
#pragma unroll(kQuantized ? 4 : 32)
    for (int first = 0; first < kCount; first += kThreads / kPieces) {
      const int row = first + static_cast<int>(threadIdx.x % kThreads / kPieces);
      if (page.type() == KvType::kF16) {
        copy_async(target.piece(row, piece), page.codes(row, piece), row < present);
      } else {
        *target.piece(row, piece) =
            page.widen(page.type(), row < present ? page.load(row, piece) : uint4{});
      }
    }
  }

  Row last;   ///< the block's last row
  int start;  ///< the first position that any of the block's rows sees

 private:
  /// In an accumulator, lane 4g + q has queries g and g + 8 of each 16.
  [[nodiscard]] __device__ int own(int i) const { return first_ + 8 * i + lane_index() / 4; }

  const FlashAttentionParams& p_;
  QueryTile tile_;
  int first_;
  int first_position_;
  int positions_[kTiles][2];
};

}  // namespace thinbit::cuda
