#pragma once

#include "cuda/resident/block.cuh"
#include "cuda/steps/attention/kv_stream.cuh"
#include "cuda/steps/attention/rope.cuh"
#include "cuda/steps/attention/split_attention.cuh"

namespace thinbit::cuda {

/// A GQA group over a split of one row's context. The keys and values of the batch's own rows
/// are not yet in the cache, so it makes those that it needs for itself. A context is split only
/// while each of its row's tasks has a block of its own, so the splits can wait for each other.
class AttentionTask {
 public:
  __device__ AttentionTask(ResidentBlock& block, const ResidentStep& step, const ResidentTask& task)
      : block_(block), step_(step), attention_(step.attention.step), task_(task) {}

  /// Called by the consumer warps.
  __device__ __forceinline__ void run() const {
    const int width = head_width(attention_.head_size);
    const Stage partials = width == 64    ? attend<64>()
                           : width == 128 ? attend<128>()
                           : width == 256 ? attend<256>()
                                          : attend<512>();
    finish(reinterpret_cast<const float*>(partials.memory), width);
    partials.release();
  }

 private:
  using Partial = LanePartial<2>;

  /// One of the input's vectors. The queries come first, then the new keys, then the new values.
  struct Head {
    HeadRole role;
    int row;
    int column;
  };
  [[nodiscard]] __device__ Head head_of(int vector) const {
    const int key = vector - task_.gqa.heads;
    if (key < 0) {
      return {HeadRole::kQuery, task_.row,
              attention_.column(HeadRole::kQuery, task_.gqa.first_head + vector)};
    }
    const HeadRole role = key < task_.count ? HeadRole::kKey : HeadRole::kValue;
    const int position = task_.cached_end + (key < task_.count ? key : key - task_.count);
    return {role, task_.row + position - block_.memory.rows[task_.row].position,
            attention_.column(role, task_.gqa.kv_head)};
  }

  template <int kWidth>
  __device__ __forceinline__ void receive(
      const Head& head, const HeadTransform<kWidth>& transform,
      float2 (&pairs)[HeadTransform<kWidth>::kLanePairs]) const {
    constexpr int kPairs = HeadTransform<kWidth>::kLanePairs;
    constexpr int kAtOnce = kPairs < 4 ? kPairs : 4;  // more would spill registers
    const ExchangeSlot slot =
        head.role == HeadRole::kQuery ? step_.input : step_.attention.kv_input;
    const int size = attention_.head_size;
#pragma unroll
    for (int first = 0; first < kPairs; first += kAtOnce) {
      uint4 packets[2 * kAtOnce];
      block_.exchange.receive(slot.link, packets, [&](int i) {
        const int2 at = transform.dimensions(first + i / 2);
        const int dimension = i % 2 == 0 ? at.x : at.y;
        return PendingLoad{block_.exchange.packet_of_float(slot, head.row, head.column + dimension),
                           dimension < size};
      });
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int2 at = transform.dimensions(first + i);
        pairs[first + i] = {Exchange::float_in(packets[2 * i], at.x),
                            Exchange::float_in(packets[2 * i + 1], at.y)};
      }
    }
  }

  /// Calls `meanwhile` before it waits.
  template <int kWidth, class Meanwhile>
  __device__ __forceinline__ void receive_inputs(const AttentionInputs<kWidth>& inputs,
                                                 Meanwhile meanwhile) const {
    const int warp = block_.warp;
    const int heads = task_.gqa.heads;
    const int vectors = heads + 2 * task_.count;
    const auto position_of = [&](const Head& head) {
      return block_.memory.rows[head.row].position;
    };
    Head head = head_of(min(warp, vectors - 1));
    HeadTransform<kWidth> transform(attention_, head.role, head.row, position_of(head));
    meanwhile();
    sync_first(kConsumerThreads);  // others may still be reading the last matmul's input
#pragma unroll 1
    for (int vector = warp; vector < vectors; vector += kConsumerWarps) {
      if (vector != warp) {
        head = head_of(vector);
        transform = {attention_, head.role, head.row, position_of(head)};
      }
      float2 pairs[HeadTransform<kWidth>::kLanePairs];
      receive(head, transform, pairs);
      inputs.put(head.role, vector < heads ? vector : vector - heads, attention_.cache.types,
                 [&](auto store) THINBIT_INLINE { transform.apply(pairs, store); });
    }
    sync_first(kConsumerThreads);
  }

  /// Returns the scratch memory, with each warp's partials.
  template <int kWidth>
  __device__ __forceinline__ Stage attend() const {
    const Row row = block_.memory.rows[task_.row];
    const AttentionInputs<kWidth> inputs(block_.input_memory(), task_.count);
    SplitSweep<kWidth> sweep(attention_, task_.gqa, task_.split, task_.cached_end, inputs,
                             block_.warp);
    // The last two warps have the least to sweep, so they store the row's key and value.
    const HeadRole stored = block_.warp % 2 == 0 ? HeadRole::kKey : HeadRole::kValue;
    const KvRows<kWidth, /*kQuantized=*/true> cache_row(attention_, row, task_.gqa.kv_head, stored);
    const int start = window_start(row.position, attention_.window);
    if constexpr (kWidth <= 128) {  // wider heads leave no registers for this
      typename SplitSweep<kWidth>::Preloaded chunks;
      receive_inputs(inputs, [&]() THINBIT_INLINE { sweep.preload(chunks, block_.ring); });
      sweep.add_preloaded(chunks, start);
    } else {
      receive_inputs(inputs, [] {});
    }
    sweep.run(start, block_.ring);
    const Stage scratch = block_.ring.acquire(step_.scratch_bytes);
    sweep.spill(reinterpret_cast<float*>(scratch.memory));
    if (block_.warp >= kConsumerWarps - 2 && task_.split.holds(row.position) &&
        !attention_.shares_cache) {
      cache_row.copy_single(inputs.fresh[(kv_index(stored) + 1) * task_.count - 1]);
    }
    return scratch;
  }

  /// What a warp finishes at once: 64 dimensions of a head.
  struct Piece {
    int head;  ///< index in the GQA group
    int index;

    [[nodiscard]] __device__ int dimension() const { return 64 * index + lane_index(); }
  };

  __device__ __forceinline__ void finish(const float* partials, int width) const {
    const int shift = __ffs(width / 64) - 1;  // log2 of the pieces of a head
    const auto piece_at = [shift](int index) {
      return Piece{index >> shift, index & ((1 << shift) - 1)};
    };
    const int pieces = task_.gqa.heads << shift;
    const int pitch = task_.gqa.heads * partial_floats(width);
    const Split split = task_.split;
    const StepOutput out = step_.output;
    sync_first(kConsumerThreads);
#pragma unroll 1
    for (int index = block_.warp; index < pieces; index += kConsumerWarps) {
      const Piece piece = piece_at(index);
      const float* head = partials + piece.head * partial_floats(width);
      const int dimension = piece.dimension();
      Partial parts[kConsumerWarps];
#pragma unroll
      for (int warp = 0; warp < kConsumerWarps; ++warp, head += pitch) {
        parts[warp] = {.top = -INFINITY};
        if (warp < block_partials(width))
          parts[warp] = {{head[dimension], head[dimension + 32]}, head[width], head[width + 1]};
      }
      const Partial merged = Partial::merged(parts);
      const float2 output{merged.output(0), merged.output(1)};
      if (split.count == 1) {
        send(out, piece, output);
      } else {
        block_.exchange.send_if(true, step_.attention.partials.link,
                                partial_packet(piece, width) + split.index * kWarpLanes,
                                {output.x, output.y, merged.top + __log2f(merged.total)});
      }
    }
    if (split.count == 1) return;
#pragma unroll 1
    for (int index = split.index + block_.warp * split.count; index < pieces;
         index += kConsumerWarps * split.count) {
      send(out, piece_at(index), merge_splits(partial_packet(piece_at(index), width), split.count));
    }
  }

  /// The first split's packet for this lane: two outputs and their log-sum-exp.
  [[nodiscard]] __device__ Packet* partial_packet(Piece piece, int width) const {
    const int index = (task_.gqa.first_head + piece.head) * (width / 64) + piece.index;
    return block_.exchange.packet(
        step_.attention.partials, task_.row,
        index * step_.attention.whole.most_splits * kWarpLanes + lane_index());
  }

  __device__ __forceinline__ float2 merge_splits(const Packet* first, int count) const {
    constexpr int kAtOnce = 16;
    Partial all{.top = -INFINITY};
#pragma unroll 1
    for (; count > 0; count -= kAtOnce, first += kAtOnce * kWarpLanes) {
      uint4 packets[kAtOnce];
      block_.exchange.receive(step_.attention.partials.link, packets, [&](int i) {
        return PendingLoad{first + i * kWarpLanes, i < count};
      });
      Partial parts[kAtOnce + 1] = {all};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const auto packet = bit_cast<float4>(packets[i]);
        parts[i + 1] = {{packet.x, packet.y}, i < count ? packet.z : -INFINITY, 1};
      }
      all = Partial::merged(parts);
    }
    return {all.output(0), all.output(1)};
  }

  __device__ __forceinline__ void send(const StepOutput& out, Piece piece, float2 output) const {
    const int size = attention_.head_size;
    const int head = task_.gqa.first_head + piece.head;
    const int dimension = piece.dimension();
    float values[] = {output.x, output.y};
    if (attention_.gated()) {
      const int gate = attention_.gate_column(head) + dimension;
      uint4 gates[2];
      block_.exchange.receive(step_.input.link, gates, [&](int i) {
        return PendingLoad{block_.exchange.packet_of_float(step_.input, task_.row, gate + 32 * i),
                           dimension + 32 * i < size};
      });
#pragma unroll
      for (int i = 0; i < 2; ++i) values[i] *= sigmoid(Exchange::float_in(gates[i], gate));
    }
    const auto element = [&](int i) {
      return Exchange::element(out, task_.row, head * size + dimension + 32 * i,
                               dimension + 32 * i < size, values[i]);
    };
    block_.exchange.send(out, {element(0), element(1)});
  }

  ResidentBlock& block_;
  const ResidentStep& step_;
  const AttentionStep& attention_;
  const ResidentTask& task_;
};

}  // namespace thinbit::cuda
