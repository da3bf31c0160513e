#pragma once

#include "cuda/device/byte_ring.cuh"
#include "cuda/steps/attention/decode_softmax.cuh"

// A split's keys and values pass through a ring in shared memory, so they are on their way before
// the query exists, and no consumer waits for a load. Stages hold keys and values by turns.
namespace thinbit::cuda {

/// Calls visit(first position, count) for each two stages from `begin` to `end`. They stay within a
/// page, are at most 16 KB each, and give a warp no more than one chunk.
template <class Visit>
__device__ __forceinline__ void for_each_kv_stage(int begin, int end, int width, Visit visit) {
  const int most = min(kPagePositions, kKvStageBytes / 2 / width);
  end = round_up(end, kWarpPositions);
#pragma unroll 1
  for (int first = begin; first < end;) {
    const int next = min((first & -most) + most, end);
    visit(first, next - first);
    first = next;
  }
}

/// The producer's side. It also copies positions that this batch has yet to store.
__device__ __forceinline__ void stream_cache(const AttentionStep& step, int sequence, int kv_head,
                                             const Split& split, RingProducer& ring) {
  const int width = head_width(step.head_size);
  const KvPages cache = step.cache;
  const int head_bytes = kPagePositions * cache.position_bytes(width);
  int own_page = 0;  // the lanes look up 32 pages at once
  for_each_kv_stage(split.begin, split.end, width, [&](int first, int count) THINBIT_INLINE {
    const int index = (first / kPagePositions - split.begin / kPagePositions) % kWarpLanes;
    if (index == 0) {
      const int position = min(first + lane_index() * kPagePositions, split.end - 1);
      own_page = step.sequences.pages[step.sequences.page_index({sequence, position})];
    }
    const std::ptrdiff_t page = __shfl_sync(kAllLanes, own_page, index);
    const std::byte* rows = cache.pages + (page * step.kv_heads + kv_head) * head_bytes;
    const int skipped = first % kPagePositions;
#pragma unroll 1
    for (int role = 0; role < 2; ++role) {
      const KvType type = role == 0 ? cache.types.keys : cache.types.values;
      const int bytes = kv_bytes(type, width);
      const int codes = width / 8 * code_bits(type);
      ring.gather(count * bytes, [&](int done) -> RingProducer::Run {
        if (done == 0) return {rows + skipped * codes, count * codes};
        return {rows + kPagePositions * codes + skipped * (bytes - codes), count * (bytes - codes)};
      });
      rows += kPagePositions * bytes;
    }
  });
}

/// What a task gets from its batch, in attention_input_bytes() of shared memory.
template <int kWidth>
struct AttentionInputs {
  /// The task's last `fresh_count` positions are of the batch, and not yet in the cache.
  __device__ AttentionInputs(std::byte* memory, int fresh_count)
      : queries(reinterpret_cast<__half (*)[query_pitch(kWidth)]>(memory)),
        fresh(reinterpret_cast<__half (*)[kWidth]>(queries + kGqaHeads)),
        floats(reinterpret_cast<float*>(fresh + 2 * fresh_count)) {}

  /// Keeps the head that transform(store) makes: query `index`, or fresh vector `index`. Called by
  /// a whole warp.
  template <class Transform>
  __device__ __forceinline__ void put(HeadRole role, int index, KvTypes types,
                                      Transform transform) const {
    const KvType type = role == HeadRole::kKey ? types.keys : types.values;
    const bool encodes = role != HeadRole::kQuery && type != KvType::kF16;
    __half* target = role == HeadRole::kQuery ? queries[index] : fresh[index];
    float* staged = floats + index * kWidth;
    transform([&](int dimension, float x) {
      if (encodes) staged[dimension] = x;
      if (!encodes) target[dimension] = __float2half_rn(x);
    });
    if (!encodes) return;
    __syncwarp();
    KvRows<kWidth, /*kQuantized=*/true>(type, target).store(staged);
  }

  __half (*queries)[query_pitch(kWidth)];
  __half (*fresh)[kWidth];  ///< keys and then values, in the cache's types
  float* floats;            ///< those before they are encoded, and later a wide head's scores
};

/// The consumers' side: a warp's passes over a split, or those of a pair of warps.
template <int kWidth>
class SplitSweep {
 public:
  /// It can be made before the inputs exist. The cache is read only below `cached_end`.
  __device__ SplitSweep(const AttentionStep& step, const GqaGroup& gqa, const Split& split,
                        int cached_end, const AttentionInputs<kWidth>& inputs, int warp)
      : types_(step.cache.types),
        split_(split),
        cached_end_(cached_end),
        heads_(gqa.heads),
        own_(warp / head_warps(kWidth)),
        position_(split.begin + own_ * kWarpPositions),
        next_stage_(split.begin),
        inputs_(inputs),
        attention_(inputs.floats + own_ * kScoreFloats) {
    if (step.sinks != nullptr && split.index == 0 && own_ == 0)
      attention_.start_from(step.sinks + gqa.first_head, heads_);
  }

  /// A warp's first keys and values.
  using Preloaded = HeldChunk<kWidth>[2];

  /// Takes the first sweep of an fp16 cache into registers, before the inputs exist. All warps
  /// reading shared memory at once would delay a short context by a microsecond.
  __device__ __forceinline__ void preload(Preloaded& chunks, ByteRing& ring) {
    static_assert(2 * kWidth * kPagePositions <= kKvStageBytes, "stages must end with pages");
    if (KvPages{nullptr, types_}.quantized()) return;
    const int end = split_.begin + sweep_positions(kWidth);
    next_stage_ = split_.end <= end ? round_up(split_.end, kWarpPositions) : end & -kPagePositions;
    for_each_kv_stage(split_.begin, next_stage_, kWidth, [&](int first, int count) THINBIT_INLINE {
#pragma unroll
      for (HeldChunk<kWidth>& chunk : chunks) {
        const Stage stage = ring.acquire(count * kv_bytes(KvType::kF16, kWidth));
        const auto* heads = reinterpret_cast<const __half(*)[kWidth]>(stage.memory);
        if (position_ >= first && position_ < first + count) {
          chunk.load(0, heads[own_position(0) - first]);
          chunk.load(1, heads[own_position(1) - first]);
        }
        stage.release();
      }
    });
  }

  /// Comes between preload() and run(), once the inputs exist.
  __device__ __forceinline__ void add_preloaded(Preloaded& chunks, int window_start) {
    if (position_ >= next_stage_) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (const int at = own_position(half); at >= cached_end_) {
        chunks[0].load(half, fresh(HeadRole::kKey, at));
        chunks[1].load(half, fresh(HeadRole::kValue, at));
      }
    }
    attention_.add_values(chunks[1], weigh(chunks[0], window_start));
    position_ += sweep_positions(kWidth);
  }

  __device__ __forceinline__ void run(int window_start, ByteRing& ring) {
    for_each_kv_stage(next_stage_, split_.end, kWidth, [&](int first, int count) THINBIT_INLINE {
      const bool has_chunk = position_ < first + count;
      uint2 weights{};
      const Stage keys = ring.acquire(count * kv_bytes(types_.keys, kWidth));
      if (has_chunk) {
        with_chunk(HeadRole::kKey, keys, first, count,
                   [&](auto chunk) THINBIT_INLINE { weights = weigh(chunk, window_start); });
      }
      keys.release();
      const Stage values = ring.acquire(count * kv_bytes(types_.values, kWidth));
      if (has_chunk) {
        with_chunk(HeadRole::kValue, values, first, count,
                   [&](auto chunk) THINBIT_INLINE { attention_.add_values(chunk, weights); });
        position_ += sweep_positions(kWidth);
      }
      values.release();
    });
    attention_.match_barriers(position_ - own_ * kWarpPositions < split_.end);
  }

  /// Leaves this warp's partials among the block's, in attention_partial_bytes().
  __device__ __forceinline__ void spill(float* partials) const {
    attention_.spill(partials + own_ * heads_ * partial_floats(kWidth), heads_);
  }

 private:
  /// This lane's two positions of the chunk. Those past the end get no weight, but must hold
  /// numbers.
  [[nodiscard]] __device__ int own_position(int half) const {
    return min(position_ + lane_index() / 4 + 8 * half, split_.end - 1);
  }
  [[nodiscard]] __device__ __half* fresh(HeadRole role, int position) const {
    return inputs_.fresh[kv_index(role) * (split_.end - cached_end_) + position - cached_end_];
  }

  template <class Chunk>
  __device__ __forceinline__ uint2 weigh(const Chunk& keys, int window_start) {
    return attention_.weigh(keys, inputs_.queries[min(lane_index() / 4, heads_ - 1)],
                            window_start - position_, split_.end - position_);
  }

  /// Calls `use` with this warp's chunk of a stage that has `count` positions from `first`.
  template <class Use>
  __device__ __forceinline__ void with_chunk(HeadRole role, const Stage& stage, int first,
                                             int count, Use use) const {
    const auto as = [&]<KvType kType>() THINBIT_INLINE {
      using Rows = typename KvChunk<kWidth, kType>::Rows;
      const auto rows_of = [&](int half) {
        const int at = own_position(half);
        const Rows rows = at < cached_end_
                              ? Rows(kType, stage.memory, count).from_position(at - first)
                              : Rows(kType, fresh(role, at));
        return rows.from_dimension(first_own_dimension<kWidth>());
      };
      use(KvChunk<kWidth, kType>{{rows_of(0), rows_of(1)}});
    };
    const KvType type = role == HeadRole::kKey ? types_.keys : types_.values;
    if (type == KvType::kF16) return as.template operator()<KvType::kF16>();
    if (type == KvType::kQ8) return as.template operator()<KvType::kQ8>();
    as.template operator()<KvType::kQ4>();
  }

  KvTypes types_;
  Split split_;
  int cached_end_;
  int heads_;
  int own_;         // the number of this warp, or of its pair
  int position_;    // where this warp's next chunk begins
  int next_stage_;  // the first position that preload() has left in the ring
  AttentionInputs<kWidth> inputs_;
  WarpAttention<kWidth> attention_;
};

}  // namespace thinbit::cuda
