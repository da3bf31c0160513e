#pragma once

#include <cstdint>

#include "cuda/device/stage_ring.cuh"
#include "cuda/steps/attention/flash_softmax.cuh"
#include "cuda/steps/full_attention/full_attention_params.h"

namespace thinbit::cuda {

/// PagedQueries for an encoder, whose sequences lie end to end: a key's position is its row of the
/// batch. A block has neighbouring rows of one head, whichever sequences they belong to, so short
/// ones fill a tile together, under a block-diagonal mask.
template <int kTiles>
class PackedQueries {
 public:
  using Params = FullAttentionParams;
  static constexpr bool kLoadsInBulk = true;

  /// It reads only the batch's runs, which are written before the PDL chain begins.
  __device__ PackedQueries(const FullAttentionParams& p, int block_queries, int first)
      : p_(p), first_(static_cast<int>(blockIdx.y) * block_queries + first) {
    start_ = run_of(first_ - first).first;
    last_ = last_of(run_of(first_ - first + block_queries - 1));
    common_first_ = run_of(first_ + 16 * kTiles - 1).first;
    common_last_ = last_of(run_of(first_));
  }

  __device__ static bool admit() { return true; }
  /// There are no pages, but the swizzle repeats every eight rows.
  [[nodiscard]] __device__ int first_position(int /*alignment*/) const { return start_ & -8; }
  [[nodiscard]] __device__ int last_position() const { return last_; }

  /// One of the warp's queries, as stage_heads.cu left it.
  template <int kWidth>
  [[nodiscard]] __device__ const std::uint16_t* halves(int index) const {
    return p_.staged.at(HeadRole::kQuery, head(), clamped(first_ + index), 0, kWidth);
  }

  template <class Softmax>
  __device__ static void count_sinks(Softmax& /*softmax*/) {}

  /// Masks the scores of the positions from `first` on, unless every query sees them all.
  template <class Softmax>
  __device__ __forceinline__ void mask(Softmax& softmax, int first) const {
    if (first >= common_first_ && first + 8 * Softmax::kEights - 1 <= common_last_) return;
    Visible visible[kTiles][2];
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const RowRun run = run_of(first_ + lane_query(i));
      visible[i / 2][i % 2] = {last_of(run), static_cast<unsigned>(run.count)};
    }
    softmax.mask(first, visible);
  }

  /// Writes the output, which is that of the head's dimensions from `dimension` on.
  template <class Softmax>
  __device__ __forceinline__ void store(Softmax& softmax, int dimension) const {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const std::ptrdiff_t row = first_ + lane_query(i);
      softmax.store(i / 2, i % 2, nullptr,
                    p_.output + row * p_.output_pitch + head() * p_.head_size + dimension,
                    row < p_.staged.rows ? p_.head_size - dimension : 0);
    }
  }

  /// Has the kThreads threads that call it start copying kCount keys or values from `position` on.
  template <int kWidth, bool kQuantized, int kCount, int kThreads, class Rows>
  __device__ __forceinline__ void load(Rows target, int position, HeadRole role) const {
    static_assert(!kQuantized);
    // A warp takes 16 columns of 16 rows, which are contiguous.
    const int own = static_cast<int>(threadIdx.x % kThreads);
#pragma unroll
    for (int first = 0; first < kCount * kWidth / 8; first += kThreads) {
      const int row = (first + own) / 2 % kCount;
      const int piece = (first + own) / (2 * kCount) * 2 + own % 2;
      if (piece >= kWidth / 8) break;
      copy_async(target.piece(row, piece),
                 p_.staged.at(role, head(), position + row, piece, kWidth), true);
    }
  }

  /// load() by TMA, into a stage that holds NarrowSlabs. Called by one warp.
  template <int kWidth, int kCount>
  __device__ __forceinline__ void load_in_bulk(const Stage& stage, int position,
                                               HeadRole role) const {
    constexpr int kRowBytes = 32;
    stage.expect(2 * kCount * kWidth);
    stage.copy(0,
               reinterpret_cast<const std::byte*>(p_.staged.at(role, head(), position, 0, kWidth)),
               kRowBytes * kCount, cache_policy(/*read_once=*/false), kWidth / 16,
               kRowBytes * p_.staged.padded_rows(), kRowBytes * kCount);
    stage.hand_over();
  }

 private:
  __device__ static int head() { return static_cast<int>(blockIdx.x); }
  __device__ static int last_of(RowRun run) { return run.first + run.count - 1; }

  /// Rows past the end of the batch repeat the last.
  [[nodiscard]] __device__ int clamped(int row) const { return min(row, p_.staged.rows - 1); }
  [[nodiscard]] __device__ RowRun run_of(int row) const {
    return p_.runs.runs[p_.runs.run_of_row[clamped(row)]];
  }

  const FullAttentionParams& p_;
  int first_;  // the warp's first row
  // The positions that any query of the block sees, and those that every query of the warp sees.
  int start_;
  int last_;
  int common_first_;
  int common_last_;
};

}  // namespace thinbit::cuda
