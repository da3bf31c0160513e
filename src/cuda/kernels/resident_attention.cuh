#pragma once

#include "cuda/kernels/resident_block.cuh"
#include "cuda/kernels/rope.cuh"
#include "cuda/kernels/split_attention.cuh"

namespace thinbit::cuda {

/// An attention step's tasks, numbered [split][row][team]. A context is split only while each task
/// has a block to itself, so the splits can wait for each other.
struct AttentionTasks {
  __device__ AttentionTasks(const ResidentBlock& block, const ResidentAttention& attention)
      : of_split(attention.teams * block.rows()), most_splits(attention.most_splits[block.rows() - 1]) {
    int last = 0;
#pragma unroll
    for (const Row& row : block.memory.rows) last = max(last, row.position);
    count = of_split * min(most_splits, last / kMinSplitPositions + 1);
  }

  int of_split;
  int most_splits;
  int count;
};

/// One task. The keys and values of the batch's own rows are not yet in the cache, so it makes
/// those that it needs for itself.
class AttentionTask {
 public:
  __device__ __forceinline__ AttentionTask(const ResidentBlock& block, const ResidentStep& step,
                                           int task, std::byte* scratch)
      : block_(block),
        step_(step),
        attention_(step.attention),
        width_(head_width(attention_.step.head_size)),
        tasks_(block, attention_),
        row_index_(task % tasks_.of_split / attention_.teams),
        row_(block.memory.rows[row_index_]),
        team_(attention_.step, task % attention_.teams, attention_.team_heads),
        split_(row_.position + 1, tasks_.most_splits, task / tasks_.of_split),
        scratch_(scratch),
        input_(reinterpret_cast<float*>(scratch + attention_.input_at(width_, block.rows()))),
        partials_(reinterpret_cast<float*>(scratch + attention_.partials_at(width_, block.rows()))) {}

  /// By the streamer: brings the first of the task's pages into L2.
  __device__ void prefetch_cache() const {
    const AttentionStep& step = attention_.step;
    const int bytes = kPagePositions * step.cache.position_bytes(width_);
    const int end = min(split_.end, split_.begin + kMinSplitPositions);
#pragma unroll 1
    for (int at = split_.begin & -kPagePositions; at < end; at += kPagePositions) {
      const std::ptrdiff_t page = step.sequences.pages[step.sequences.page_index({row_.sequence, at})];
      prefetch(step.cache.pages + (page * step.kv_heads + team_.kv_head) * bytes, bytes);
    }
  }

  /// By the workers.
  __device__ __forceinline__ void run() const {
    if (!split_.exists()) return;
    const bool quantized = attention_.step.cache.quantized();
    switch (width_) {
      case 64: quantized ? attend<64, true>() : attend<64, false>(); break;
      case 128: quantized ? attend<128, true>() : attend<128, false>(); break;
      default: quantized ? attend<256, true>() : attend<256, false>();
    }
    sync_first(kWorkerThreads);
    block_.mark(2);  // TUNE

    // From here a warp finishes one head.
    if (const int head = block_.warp; head < team_.heads) {
      float* first = partials_ + head * partial_floats(width_);
      const Merged merged(first, kWorkerWarps, team_.heads * partial_floats(width_), width_);
      split_.count == 1 ? send_head(head, merged) : send_partial(head, merged, first);
    }
    if (split_.count > 1) {
#pragma unroll 1
      for (int head = split_.index; head < team_.heads; head += split_.count) merge_splits(head);
    }
    block_.mark(3);  // TUNE
  }

 private:
  using Merged = MergedHead<kMaxHeadWidth>;

  /// One of the input's vectors: a query, then each row's key, each row's value, and any gates.
  struct Head {
    HeadRole role;
    int row;
    int column;
  };
  [[nodiscard]] __device__ Head head_of(int vector) const {
    const AttentionStep& step = attention_.step;
    const int rows = block_.rows();
    const int kv = vector - team_.heads;
    if (kv >= 0 && kv < 2 * rows) {
      const HeadRole role = kv < rows ? HeadRole::kKey : HeadRole::kValue;
      return {role, kv < rows ? kv : kv - rows, step.column(role, team_.kv_head)};
    }
    const int query = step.column(HeadRole::kQuery, team_.first_head + (kv < 0 ? vector : kv - 2 * rows));
    return {HeadRole::kQuery, row_index_, query + (kv < 0 ? 0 : step.head_size)};
  }

  [[nodiscard]] __device__ bool is_in_split(int row) const {
    const Row other = block_.memory.rows[row];
    return other.sequence == row_.sequence && split_.holds(other.position);
  }

  /// Leaves each warp's partials in scratch memory.
  template <int kWidth, bool kQuantized>
  __device__ __forceinline__ void attend() const {
    const AttentionStep& step = attention_.step;
    const int warp = block_.warp;
    const int rows = block_.rows();
    const int heads = team_.heads;
    auto* queries = reinterpret_cast<__half(*)[query_pitch(kWidth)]>(scratch_);
    auto* fresh = reinterpret_cast<__half(*)[kWidth]>(queries + attention_.team_heads);
    SplitSweep<kWidth, kQuantized, /*kValuesAhead=*/(kWidth <= 128)> sweep(step, row_, team_, split_,
                                                                           row_.position, warp);

    const Head own = head_of(lane_index());
    const bool own_wanted = own.role == HeadRole::kQuery || is_in_split(own.row);
    const Post::Vectors vectors{
        .link = step_.input.link,
        .count = heads * (step.gated ? 2 : 1) + 2 * rows,
        .own_first_letter = block_.post.first_letter(step_.input, own.row) + own.column / kLetterFloats,
        .own_floats = own_wanted ? step.head_size : 0};
    const unsigned wanted =
        __ballot_sync(kAllLanes, static_cast<int>(own_wanted && lane_index() < heads + 2 * rows));

    // A warp norms and turns the vectors that it has received itself.
#pragma unroll 1
    for (int vector = warp; vector < max(heads + 2 * rows, kWorkerWarps); vector += kWorkerWarps) {
      const auto role = static_cast<HeadRole>(__shfl_sync(kAllLanes, static_cast<int>(own.role), vector));
      const int row = __shfl_sync(kAllLanes, own.row, vector);
      const int position = block_.memory.rows[row].position;
      const HeadTransform<kWidth> transform(step, role, position);
      const auto cached = sweep.rows_at(position, role);
      if (vector == warp) {
        block_.mark(6);  // TUNE
        block_.post.receive_vectors<kWidth, 2>(vectors, warp, kWorkerWarps, input_, kWidth);
        block_.mark(1);  // TUNE
      }
      if ((wanted >> vector & 1) == 0) continue;
      float* values = input_ + vector * kWidth;
      const bool is_query = role == HeadRole::kQuery;
      transform.apply(values, [&](int dimension, float x) {
        values[dimension] = x;
        if (is_query) queries[vector][dimension] = __float2half_rn(x);
      });
      if (is_query) continue;
      __syncwarp();
      cached.single_at(fresh[vector - heads]).store(values);
      if (row == row_index_) cached.copy_single(fresh[vector - heads]);
    }
    sync_first(kWorkerThreads);
    block_.mark(4);  // TUNE

    sweep.run(queries, heads, partials_ + warp * heads * partial_floats(kWidth),
              [&](auto& chunk, int position, HeadRole role) {
#pragma unroll 1
                for (int row = 0; row < rows; ++row) {
                  const int place = block_.memory.rows[row].position - position;
                  if ((wanted >> (heads + row) & 1) == 0 || place >= kWarpPositions) continue;
                  chunk.replace(place, fresh[kv_index(role) * rows + row]);
                }
              });
  }

  __device__ __forceinline__ void send_head(int head, const Merged& merged) const {
    const int size = attention_.step.head_size;
    const float* gate = input_ + (team_.heads + 2 * block_.rows() + head) * width_;
    float* output = input_ + head * width_;
    merged.store_output(output, attention_.step.gated ? gate : nullptr, size);
    block_.post.send_vector(step_.outlet, row_index_, (team_.first_head + head) * size, output, size);
  }

  [[nodiscard]] __device__ int partial_letter(int head, int split) const {
    return ((team_.first_head + head) * tasks_.most_splits + split) * partial_letters(width_);
  }

  __device__ __forceinline__ void send_partial(int head, const Merged& merged, float* staged) const {
    __syncwarp();
    merged.store_partial(staged);
    __syncwarp();
    const int first = kLetterFloats * partial_letter(head, split_.index);
#pragma unroll 1
    for (int at = kLetterFloats * lane_index(); at < width_ + 2; at += kLetterFloats * kWarpLanes) {
      block_.post.send_pair(attention_.partials, row_index_, first + at, staged[at], staged[at + 1]);
    }
  }

  __device__ __forceinline__ void merge_splits(int head) const {
    const Post::Vectors splits{
        .link = attention_.partials.link,
        .count = split_.count,
        .own_first_letter = block_.post.first_letter(attention_.partials, row_index_) +
                            partial_letter(head, lane_index()),
        .own_floats = width_ + 2};
    sync_first(kWorkerThreads);
    block_.post.receive_vectors<kMaxHeadWidth + 2, 2>(splits, block_.warp, kWorkerWarps, partials_,
                                                      partial_floats(width_));
    sync_first(kWorkerThreads);
    if (block_.warp == 0) send_head(head, {partials_, split_.count, partial_floats(width_), width_});
  }

  const ResidentBlock& block_;
  const ResidentStep& step_;
  const ResidentAttention& attention_;
  int width_;
  AttentionTasks tasks_;
  int row_index_;
  Row row_;
  Team team_;
  Split split_;
  std::byte* scratch_;
  float* input_;
  float* partials_;
};

}  // namespace thinbit::cuda
