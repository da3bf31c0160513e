#pragma once

#include "cuda/kernels/resident_params.h"
#include "cuda/kernels/stage_ring.cuh"

namespace thinbit::cuda {

/// A StageRing whose stages differ in size. Every thread places them for itself, by the same rule.
class ByteRing {
 public:
  __device__ ByteRing(void* barriers, std::byte* memory, int capacity)
      : barriers_(shared_address(barriers)), memory_(memory), capacity_(capacity) {}

  /// Called by the whole block, which must synchronise afterwards.
  __device__ void initialize() const {
    Stage::initialize(barriers_, kRingStages, Stage::kCopierArrivals, kWorkerWarps);
  }

  /// A worker's next stage, once it is filled.
  __device__ Stage acquire(int bytes) {
    await_phase<Patience, true>(filled(count_), parity(count_));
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
  int end_ = 0;  // of the last stage
  unsigned count_ = 0;
};

/// The streamer's end of the ring. It paces the copies: whatever it asks of memory beyond what
/// keeps that busy only lengthens the queue for the letters that everybody is waiting on.
class RingFiller : public ByteRing {
 public:
  __device__ RingFiller(const ByteRing& ring, int top_up_bytes)
      : ByteRing(ring), top_up_bytes_(top_up_bytes) {}

  __device__ void copy(const std::byte* source, int bytes) {
    const Stage stage = reserve(bytes, bytes);
    stage.expect(bytes);
    stage.copy(0, source, bytes, cache_policy(/*read_once=*/true));
    stage.commit();
  }

  /// Gives the workers a stage to use as they like.
  __device__ void lend(int bytes) { reserve(bytes, 0).commit(); }

 private:
  __device__ Stage reserve(int bytes, int copied_bytes) {
    const auto of_stage = [](unsigned own, unsigned stage) {
      return __shfl_sync(kAllLanes, own, static_cast<int>(stage % kRingStages));
    };
    const unsigned start = travelled_ + gap_before(bytes);
    travelled_ = start + bytes;
    while (drained_ != count_ &&
           (count_ - drained_ == kRingStages ||
            travelled_ - of_stage(own_start_, drained_) > static_cast<unsigned>(capacity_))) {
      await_phase<Patience, false>(filled(drained_) + 8, parity(drained_));
      if (landed_ == drained_++) ++landed_;
    }
    while (count_ - landed_ > 1 && copied_ - of_stage(own_copied_, landed_) > top_up_bytes_) {
      await_phase<Patience, true>(filled(landed_), parity(landed_));
      ++landed_;
    }
    if (lane_index() == static_cast<int>(count_ % kRingStages)) {
      own_start_ = start;
      own_copied_ = copied_;
    }
    copied_ += copied_bytes;
    return advance(bytes);
  }

  unsigned top_up_bytes_;
  unsigned drained_ = 0;  // stages
  unsigned landed_ = 0;
  unsigned travelled_ = 0;  // bytes round the ring, gaps included
  unsigned copied_ = 0;
  unsigned own_start_ = 0;  // those two, before the stage that this lane keeps track of
  unsigned own_copied_ = 0;
};

}  // namespace thinbit::cuda
