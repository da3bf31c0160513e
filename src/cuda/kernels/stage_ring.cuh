#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernels/ptx.cuh"

namespace thinbit::cuda {

#if __CUDA_ARCH__ >= 900
inline constexpr bool kBulkCopies = true;
#define THINBIT_POLL_BARRIER "mbarrier.try_wait"
#else
inline constexpr bool kBulkCopies = false;
#define THINBIT_POLL_BARRIER "mbarrier.test_wait"
#endif

/// What L2 should do with copied data. Evicting first what is read once, as weights are in
/// decoding, leaves it to activations, gains and keys.
__device__ __forceinline__ std::uint64_t cache_policy(bool read_once) {
  std::uint64_t policy = 0;
  if (read_once) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  }
  return policy;
}

/// One turn of one slot of a StageRing. Whole warps call its methods.
struct Stage {
  std::byte* memory;
  unsigned filled;  ///< an mbarrier, with the one for "drained" 8 bytes on

  /// Starts copying `bytes`, a multiple of 16: in bulk from sm_90, and before that by cp.async,
  /// which does without the policy.
  __device__ void copy(int offset, const std::byte* source, int bytes, std::uint64_t policy) const {
    if constexpr (kBulkCopies) {
      if (lane_index() != 0) return;
      asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(filled), "r"(bytes)
                   : "memory");
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
          "[%0], [%1], %2, [%3], %4;" ::"r"(shared_address(memory + offset)),
          "l"(source), "r"(bytes), "r"(filled), "l"(policy)
          : "memory");
    } else {
      for (int at = 16 * lane_index(); at < bytes; at += 16 * 32)
        copy_async(memory + offset + at, source + at, true);
    }
  }

  /// Consumers get the stage once the copies so far have landed.
  __device__ void commit() const {
    if constexpr (kBulkCopies) {
      arrive(filled);
    } else {
      asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(filled) : "memory");
    }
  }

  /// A consumer warp has finished with the stage.
  __device__ void release() const { arrive(filled + 8); }

 private:
  __device__ static void arrive(unsigned barrier) {
    __syncwarp();
    if (lane_index() == 0) {
      asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(barrier)
                   : "memory");
    }
  }
};

/// A queue in shared memory, which one producer warp fills from global memory, and of which every
/// consumer warp sees every stage. Each thread keeps its own StageRing, as a cursor.
class StageRing {
 public:
  /// `barriers` has room for 16 bytes a stage.
  __device__ StageRing(std::byte* barriers, std::byte* memory, int stages, int stage_bytes)
      : barriers_(shared_address(barriers)),
        memory_(memory),
        stages_(stages),
        stage_bytes_(stage_bytes) {}

  /// Called by the whole block, which it synchronises.
  __device__ void initialize(int consumer_warps) const {
    if (static_cast<int>(threadIdx.x) < stages_) {
      init_barrier(barriers_ + 16 * threadIdx.x, kBulkCopies ? 1 : 32);
      init_barrier(barriers_ + 16 * threadIdx.x + 8, consumer_warps);
      if constexpr (kBulkCopies) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }
    __syncthreads();
  }

  /// The producer's next stage, once the consumers have left it.
  __device__ Stage reserve() {
    if (laps_ > 0) wait(current().filled + 8, (laps_ - 1) & 1);
    return advance();
  }

  /// Called by the producer before it exits.
  __device__ static void finish_producing() {
    if constexpr (!kBulkCopies) wait_for_copies();
  }

  /// A consumer's next stage, once it is filled.
  __device__ Stage acquire() {
    wait(current().filled, laps_ & 1);
    return advance();
  }

 private:
  __device__ static void init_barrier(unsigned barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
  }

  __device__ static void wait(unsigned barrier, int parity) {
    asm volatile("{ .reg .pred done; again: " THINBIT_POLL_BARRIER
                 ".parity.shared.b64 done, [%0], %1; @!done bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
  }

  [[nodiscard]] __device__ Stage current() const {
    return {memory_ + slot_ * stage_bytes_, barriers_ + 16 * slot_};
  }

  __device__ Stage advance() {
    const Stage stage = current();
    if (++slot_ == stages_) {
      slot_ = 0;
      ++laps_;
    }
    return stage;
  }

  unsigned barriers_;
  std::byte* memory_;
  int stages_;
  int stage_bytes_;
  int slot_ = 0;
  int laps_ = 0;
};

#undef THINBIT_POLL_BARRIER

}  // namespace thinbit::cuda
