#pragma once

#include "cuda/device/stage_ring.cuh"

namespace thinbit::cuda {

/// A StageRing for what warps of a block write for each other. Its shape is constant, so that a
/// cursor takes one register.
template <int kSlots, int kSlotBytes>
class SlotQueue {
 public:
  __device__ SlotQueue(void* barriers, void* memory)
      : barriers_(shared_address(barriers)), memory_(static_cast<std::byte*>(memory)) {}

  /// Called by the whole block, which must synchronise afterwards.
  __device__ void initialize(int producer_warps, int consumer_warps) const {
    Stage::initialize(barriers_, kSlots, 32 * producer_warps, consumer_warps);
  }

  /// A producer's next slot, once the consumers have left it.
  __device__ Stage reserve() {
    await_phase<true>(next().filled + 8, parity() ^ 1);
    return advance();
  }
  /// Whether reserve() would return at once.
  [[nodiscard]] __device__ bool has_room() const {
    return phase_has_passed(next().filled + 8, parity() ^ 1);
  }

  /// A consumer's next slot, once it is filled.
  __device__ Stage acquire() {
    await_phase<true>(next().filled, parity());
    return advance();
  }

 private:
  [[nodiscard]] __device__ int parity() const { return static_cast<int>(count_ / kSlots % 2); }
  [[nodiscard]] __device__ Stage next() const {
    const unsigned slot = count_ % kSlots;
    return {memory_ + slot * kSlotBytes, barriers_ + 16 * slot};
  }
  __device__ Stage advance() {
    const Stage stage = next();
    ++count_;
    return stage;
  }

  unsigned barriers_;
  std::byte* memory_;
  unsigned count_ = 0;
};

}  // namespace thinbit::cuda
