#pragma once

#include "cuda/device/byte_ring.h"
#include "cuda/device/stage_ring.cuh"

namespace thinbit::cuda {

/// A StageRing whose stages differ in size. Every thread places them for itself, by the same rule.
class ByteRing {
 public:
  __device__ ByteRing(void* barriers, std::byte* memory, int capacity)
      : barriers_(shared_address(barriers)), memory_(memory), capacity_(capacity) {}

  /// Called by the whole block, which must synchronise afterwards.
  __device__ void initialize(int consumer_warps) const {
    Stage::initialize(barriers_, kRingStages, Stage::kCopierArrivals, consumer_warps);
  }

  /// A consumer's next stage, once it is filled.
  __device__ Stage acquire(int bytes) {
    await_phase<true>(filled(count_), parity(count_));
    return advance(bytes);
  }

 protected:
  [[nodiscard]] __device__ unsigned filled(unsigned stage) const {
    return barriers_ + 16 * (stage % kRingStages);
  }
  __device__ static int parity(unsigned stage) { return static_cast<int>(stage / kRingStages % 2); }

  /// What is left empty before a stage, which cannot wrap.
  [[nodiscard]] __device__ int gap_before(int bytes) const {
    return end_ + bytes > capacity_ ? capacity_ - end_ : 0;
  }

  __device__ Stage advance(int bytes) {
    const int start = end_ + bytes > capacity_ ? 0 : end_;
    end_ = start + bytes;
    return {memory_ + start, filled(count_++)};
  }

  unsigned barriers_;
  std::byte* memory_;
  int capacity_;
  int end_ = 0;  // where the last stage ends
  unsigned count_ = 0;
};

/// The producer's end of the ring. It paces the copies: whatever it asks of memory beyond what
/// keeps that busy only lengthens the queue for the packets that everybody is waiting on. Each lane
/// keeps track of one stage, so all that is in the way is found and awaited at once.
class RingProducer : public ByteRing {
 public:
  struct Run {
    const std::byte* source;
    int bytes;
  };

  /// A copy lands before the next starts if more than `lead_bytes` have been asked for since.
  __device__ RingProducer(const ByteRing& ring, int lead_bytes)
      : ByteRing(ring), lead_bytes_(lead_bytes) {}

  /// Fills a stage with runs: next_run(bytes so far) says where the next is, and its size.
  template <class NextRun>
  __device__ __forceinline__ void gather(int bytes, NextRun next_run) {
    const Stage stage = reserve(bytes, /*lends=*/false);
    stage.expect(bytes);
    int done = 0;
#pragma unroll 1
    do {
      const Run run = next_run(done);
      stage.copy(done, run.source, run.bytes, cache_policy(/*read_once=*/true));
      done += run.bytes;
    } while (done < bytes);
    stage.commit();
  }

  __device__ void copy(const std::byte* source, int bytes) {
    gather(bytes, [&](int /*done*/) { return Run{source, bytes}; });
  }

  /// Gives the consumers a stage to use as they like.
  __device__ void lend(int bytes) { reserve(bytes, /*lends=*/true).commit(); }

 private:
  __device__ Stage reserve(int bytes, bool lends) {
    const unsigned start = travelled_ + gap_before(bytes);
    travelled_ = start + bytes;
    const bool is_next = lane_ == count_ % kRingStages;
    const bool drains =
        own_.held && (is_next || travelled_ - own_.start > static_cast<unsigned>(capacity_));
    const bool lands = own_.flying && copied_ - own_.copied > lead_bytes_;
    await_phases(drains || lands, filled(lane_) + (drains ? 8 : 0), own_.parity);
    // The producer fences, since a consumer's fence would wait for its packet stores.
    if (drains && own_.lent) fence_async_proxy();
    __syncwarp();
    own_.held = own_.held && !drains;
    own_.flying = own_.flying && !drains && !lands;
    copied_ += lends ? 0 : bytes;
    if (is_next) own_ = {start, copied_, parity(count_), true, !lends, lends};
    return advance(bytes);
  }

  struct OwnStage {
    unsigned start;   // travelled_ before it
    unsigned copied;  // copied_ after it
    int parity;
    bool held;
    bool flying;
    bool lent;
  };

  unsigned lead_bytes_;
  unsigned lane_ = lane_index();
  unsigned travelled_ = 0;  // bytes round the ring, gaps included
  unsigned copied_ = 0;
  OwnStage own_{};
};

}  // namespace thinbit::cuda
