#pragma once

#include "cuda/resident/byte_ring.cuh"
#include "cuda/steps/attention/decode_softmax.cuh"

// A split's keys and values pass through the ring as weights do, so they are on their way before
// the query exists, and no consumer waits for a load. Stages hold keys and values by turns.
namespace thinbit::cuda {

/// Calls visit(first position, count) for each two stages of a split. They stay within a page, are
/// at most 16 KB each, and give a warp no more than one chunk.
template <class Visit>
__device__ __forceinline__ void for_each_kv_stage(const Split& split, int width, Visit visit) {
  const int most = min(kPagePositions, 8192 / width);
  const int end = round_up(split.end, kWarpPositions);
#pragma unroll 1
  for (int first = split.begin; first < end;) {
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
  for_each_kv_stage(split, width, [&](int first, int count) THINBIT_INLINE {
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

/// With runs of two pieces, a lane loads 16 bytes of 8-bit codes, and no type's loads meet worse
/// than two-way bank conflicts.
template <int kWidth>
using StreamAttention = WarpAttention<kWidth, /*kRun=*/2>;

/// A chunk that stays in shared memory, each position where it lies.
template <int kWidth, KvType kType>
struct SharedChunk {
  using Rows = KvRows<kWidth, /*kQuantized=*/true>;

  /// Eight halves of position g + 8 * half.
  [[nodiscard]] __device__ uint4 piece(int half, int index) const {
    const Rows& rows = positions[half];
    const int first = piece_of<2>(lane_index() % 4, index & ~1);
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

/// The consumers' side: a warp's passes over a split, or those of a pair of warps.
template <int kWidth>
struct StreamSweep {
  __device__ __forceinline__ void run(StreamAttention<kWidth>& attention, const __half* query,
                                      int window_start, int own, ByteRing& ring) const {
    int position = split.begin + own * kWarpPositions;
    for_each_kv_stage(split, kWidth, [&](int first, int count) THINBIT_INLINE {
      const bool has_chunk = position < first + count;
      uint2 weights{};
      const Stage keys = ring.acquire(count * kv_bytes(types.keys, kWidth));
      if (has_chunk) {
        with_chunk(HeadRole::kKey, keys, first, count, position, [&](auto chunk) THINBIT_INLINE {
          weights = attention.weigh(chunk, query, window_start - position, split.end - position);
        });
      }
      keys.release();
      const Stage values = ring.acquire(count * kv_bytes(types.values, kWidth));
      if (has_chunk) {
        with_chunk(HeadRole::kValue, values, first, count, position,
                   [&](auto chunk) THINBIT_INLINE { attention.add_values(chunk, weights); });
        position += sweep_positions(kWidth);
      }
      values.release();
    });
    attention.match_barriers(position - own * kWarpPositions < split.end);
  }

  /// Calls `use` with the chunk from `position`, of a stage that has `count` from `first`.
  template <class Use>
  __device__ __forceinline__ void with_chunk(HeadRole role, const Stage& stage, int first,
                                             int count, int position, Use use) const {
    const auto as = [&]<KvType kType>() THINBIT_INLINE {
      using Rows = typename SharedChunk<kWidth, kType>::Rows;
      const auto rows_of = [&](int half) {
        // Positions past the end get no weight, but must hold numbers.
        const int at = min(position + lane_index() / 4 + 8 * half, split.end - 1);
        const int fresh_index = kv_index(role) * (split.end - cached_end) + at - cached_end;
        const Rows rows = at < cached_end
                              ? Rows(kType, stage.memory, count).from_position(at - first)
                              : Rows(kType, fresh[fresh_index]);
        return rows.from_dimension(first_own_dimension<kWidth>());
      };
      use(SharedChunk<kWidth, kType>{{rows_of(0), rows_of(1)}});
    };
    const KvType type = role == HeadRole::kKey ? types.keys : types.values;
    if (type == KvType::kF16) return as.template operator()<KvType::kF16>();
    if (type == KvType::kQ8) return as.template operator()<KvType::kQ8>();
    as.template operator()<KvType::kQ4>();
  }

  KvTypes types;
  Split split;
  int cached_end;
  __half (*fresh)[kWidth];  ///< the keys from cached_end on, and then the values
};

}  // namespace thinbit::cuda
