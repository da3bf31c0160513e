#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/kernels/ptx.cuh"

namespace thinbit::cuda {

/// A queue of stages in shared memory. One producer warp fills them from global memory, by bulk
/// copies from sm_90 and by cp.async before; every consumer warp sees every stage. Each thread keeps
/// its own WeightRing, as a cursor.
class WeightRing {
 public:
  /// `barriers` has room for two per stage.
  __device__ WeightRing(std::uint64_t* barriers, std::byte* memory, int stages, int stage_bytes)
      : barriers_(shared_address(barriers)),
        memory_(memory),
        stages_(stages),
        stage_bytes_(stage_bytes) {}

  /// Called by the whole block, which it synchronises.
  __device__ void initialize(int consumer_warps) const {
    if (const int stage = static_cast<int>(threadIdx.x); stage < stages_) {
      init_barrier(filled(stage), kBulkCopies ? 1 : 32);
      init_barrier(drained(stage), consumer_warps);
#if __CUDA_ARCH__ >= 900
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    }
    __syncthreads();
  }

  /// Starts copying `bytes`, a multiple of 16, into the next stage, once the consumers have left it.
  __device__ void produce(const std::byte* source, int bytes) {
    if (laps_ > 0) wait(drained(stage_), (laps_ - 1) & 1);
    const unsigned target = shared_address(memory_ + stage_ * stage_bytes_);
    // Weights are read once a token. Evicting them first leaves L2 to activations, gains and keys.
    std::uint64_t policy = 0;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
#if __CUDA_ARCH__ >= 900
    if (lane_index() == 0) {
      asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(filled(stage_)),
                   "r"(bytes)
                   : "memory");
      asm volatile(
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
          "[%0], [%1], %2, [%3], %4;" ::"r"(target),
          "l"(source), "r"(bytes), "r"(filled(stage_)), "l"(policy)
          : "memory");
    }
    __syncwarp();
#else
    for (int at = 16 * lane_index(); at < bytes; at += 16 * 32) {
      asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;" ::"r"(target + at),
                   "l"(source + at), "l"(policy)
                   : "memory");
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(filled(stage_)) : "memory");
#endif
    advance();
  }

  /// Called by the producer before it exits.
  __device__ static void finish_producing() {
    if constexpr (!kBulkCopies) asm volatile("cp.async.wait_all;" ::: "memory");
  }

  /// Waits for the next stage.
  [[nodiscard]] __device__ const std::byte* acquire() const {
    wait(filled(stage_), laps_ & 1);
    return memory_ + stage_ * stage_bytes_;
  }

  /// The calling warp has finished with the acquired stage.
  __device__ void release() {
    __syncwarp();
    if (lane_index() == 0) {
      asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(drained(stage_))
                   : "memory");
    }
    advance();
  }

 private:
#if __CUDA_ARCH__ >= 900
  static constexpr bool kBulkCopies = true;
#define THINBIT_POLL_BARRIER "mbarrier.try_wait"
#else
  static constexpr bool kBulkCopies = false;
#define THINBIT_POLL_BARRIER "mbarrier.test_wait"
#endif

  __device__ static void init_barrier(unsigned barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
  }

  __device__ static void wait(unsigned barrier, int parity) {
    for (unsigned done = 0; done == 0;) {
      asm volatile("{ .reg .pred p; " THINBIT_POLL_BARRIER
                   ".parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(done)
                   : "r"(barrier), "r"(parity)
                   : "memory");
    }
  }
#undef THINBIT_POLL_BARRIER

  [[nodiscard]] __device__ unsigned filled(int stage) const { return barriers_ + 16 * stage; }
  [[nodiscard]] __device__ unsigned drained(int stage) const { return filled(stage) + 8; }

  __device__ void advance() {
    if (++stage_ == stages_) {
      stage_ = 0;
      ++laps_;
    }
  }

  unsigned barriers_;
  std::byte* memory_;
  int stages_;
  int stage_bytes_;
  int stage_ = 0;
  int laps_ = 0;
};

}  // namespace thinbit::cuda
