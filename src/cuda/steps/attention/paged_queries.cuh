#pragma once

#include <climits>

#include "cuda/steps/attention/flash_plan.h"
#include "cuda/steps/attention/flash_softmax.cuh"
#include "cuda/steps/attention/kv_cache.cuh"

// Flash attention over the paged cache: which queries a block and a warp have, and what they see.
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
class PagedQueries {
 public:
  using Params = FlashAttentionParams;
  static constexpr bool kLoadsInBulk = false;  ///< TMA could not zero the stale end of a page

  __device__ PagedQueries(const FlashAttentionParams& p, int block_queries, int first)
      : p_(p), tile_(p, block_queries), first_(first) {
    const Row* rows = p.step.sequences.rows;
    last_ = rows[tile_.row(block_queries)];
    last_.position += later(block_queries);
    start_ = window_start(rows[tile_.row(0)].position, p.step.window);
    first_position_ = rows[tile_.row(first)].position;
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i)
      positions_[i / 2][i % 2] = rows[tile_.row(own(i))].position;
  }

  /// Whether the block's rows lie inside the cache.
  [[nodiscard]] __device__ bool admit() const { return p_.step.sequences.admit(last_); }

  /// The positions that any of the block's rows sees. They start at a multiple of `alignment`, so
  /// that no load crosses a page.
  [[nodiscard]] __device__ int first_position(int alignment) const { return start_ & -alignment; }
  [[nodiscard]] __device__ int last_position() const { return last_.position; }

  /// One of the warp's queries, as kv_scatter.cu left it.
  template <int kWidth>
  [[nodiscard]] __device__ const std::uint16_t* halves(int index) const {
    const std::size_t row = tile_.row(first_ + index);
    return p_.queries + (row * p_.step.heads + tile_.head(first_ + index)) * kWidth;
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
    if (first + 8 * Softmax::kEights - 1 <= first_position_ && last_.position - first < window)
      return;
    Visible visible[kTiles][2];
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int ahead = later(own(i));
      visible[i / 2][i % 2] = {positions_[i / 2][i % 2] + ahead,
                               static_cast<unsigned>(window) + ahead};
    }
    softmax.mask(first, visible);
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
  /// one page: fp16 asynchronously, quantised types at once. Those past last_position() become
  /// zero, since a masked weight of 0 times a stale NaN would be NaN.
  template <int kWidth, bool kQuantized, int kCount, int kThreads, class Rows>
  __device__ __forceinline__ void load(Rows target, int position, HeadRole role) const {
    constexpr int kPieces = kWidth / 8;
    const int present = last_.position + 1 - position;
    const KvRows<kWidth, kQuantized> page(
        p_.step, {last_.sequence, present > 0 ? position : first_position(kPagePositions)},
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

 private:
  [[nodiscard]] __device__ int own(int i) const { return first_ + lane_query(i); }

  /// How many positions after its own one of the block's queries sees. It is read when needed,
  /// since no register is free to hold it.
  [[nodiscard]] __device__ int later(int query) const {
    return p_.sees_whole_images ? p_.step.places[tile_.row(query)].later : 0;
  }

  const FlashAttentionParams& p_;
  QueryTile tile_;
  int first_;
  Row last_;   // the last position that any of the block's rows sees
  int start_;  // the first such position
  int first_position_;
  int positions_[kTiles][2];
};

}  // namespace thinbit::cuda
