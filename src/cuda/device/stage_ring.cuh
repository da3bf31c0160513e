#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/device/ptx.cuh"

namespace thinbit::cuda {

#if __CUDA_ARCH__ >= 900
inline constexpr bool kBulkCopies = true;
#define THINBIT_POLL_BARRIER "mbarrier.try_wait"
#else
inline constexpr bool kBulkCopies = false;
#define THINBIT_POLL_BARRIER "mbarrier.test_wait"
#endif

// On sm_120 a copy to shared::cluster becomes a call into the driver, which then enlarges the stack
// of every thread. Compilers too old for shared::cta are also too old for that card.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define THINBIT_BULK_COPY "cp.async.bulk.shared::cta.global"
#else
#define THINBIT_BULK_COPY "cp.async.bulk.shared::cluster.global"
#endif

/// What L2 should do with copied data. Evicting first what is read once, as weights are in
/// decoding, leaves it to activations, norms and keys.
__device__ __forceinline__ std::uint64_t cache_policy(bool read_once) {
  std::uint64_t policy = 0;
  if (read_once) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  }
  return policy;
}

/// True in one lane of a whole warp. Under a test of the lane's index, ptxas would wrap each bulk
/// copy in a loop over the active lanes, which takes about 100 cycles.
__device__ __forceinline__ bool is_elected() {
#if __CUDA_ARCH__ >= 900
  unsigned elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
#else
  return lane_index() == 0;
#endif
}

/// Asks for memory to be brought into L2. Called by a whole warp.
__device__ __forceinline__ void prefetch(const void* start, int bytes) {
  if constexpr (kBulkCopies) {
    if (lane_index() == 0)
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
  } else {
#pragma unroll 1
    for (int at = 128 * lane_index(); at < bytes; at += 128 * 32) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const std::byte*>(start) + at));
    }
  }
}

/// Keeps the stores to shared memory that this thread has made or waited for before any bulk copy
/// or wgmma that it then starts, or lets start.
__device__ __forceinline__ void fence_async_proxy() {
  if constexpr (kBulkCopies) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void init_barrier(unsigned barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

/// Whether an mbarrier is past the phase with that parity. Before its first, parity 1 counts as
/// passed. From sm_90 the hardware waits a little before it says no.
__device__ __forceinline__ bool phase_has_passed(unsigned barrier, int parity) {
  unsigned passed = 0;
  asm volatile("{ .reg .pred done; " THINBIT_POLL_BARRIER
               ".parity.shared.b64 done, [%1], %2; selp.u32 %0, 1, 0, done; }"
               : "=r"(passed)
               : "r"(barrier), "r"(parity)
               : "memory");
  return passed != 0;
}

/// A warp that is not `kUrgent` naps where spinning would take issue slots.
template <bool kUrgent>
__device__ __forceinline__ void await_phase(unsigned barrier, int parity) {
  // All lanes get the same answer. Told so, the compiler need not allow for their parting.
  asm volatile("{ .reg .pred done, naps; setp.ne.u32 naps, %2, 0; again: " THINBIT_POLL_BARRIER
               ".parity.shared.b64 done, [%0], %1; @done bra.uni passed; @naps nanosleep.u32 100; "
               "bra.uni again; passed: }" ::"r"(barrier),
               "r"(parity), "n"(!kBulkCopies && !kUrgent ? 1 : 0)
               : "memory");
}

/// Waits for a phase, where each lane that `waits` has an mbarrier of its own.
__device__ __forceinline__ void await_phases(bool waits, unsigned barrier, int parity) {
  do {
    waits = waits && !phase_has_passed(barrier, parity);
  } while (__any_sync(kAllLanes, static_cast<int>(waits)) != 0);
}

/// One turn of one slot of a ring. Whole warps call its methods.
struct Stage {
  std::byte* memory;
  unsigned filled;  ///< an mbarrier, with the one for "drained" 8 bytes on

  /// The arrivals that a commit() makes.
  static constexpr int kCopierArrivals = kBulkCopies ? 1 : 32;

  /// Sets up the barriers of the first `stages` stages from `barriers`. Called by the whole block,
  /// which must synchronise afterwards.
  __device__ static void initialize(unsigned barriers, int stages, int filling_arrivals,
                                    int consumer_warps) {
    if (static_cast<int>(threadIdx.x) >= stages) return;
    init_barrier(barriers + 16 * threadIdx.x, filling_arrivals);
    init_barrier(barriers + 16 * threadIdx.x + 8, 32 * consumer_warps);
    fence_async_proxy();
  }

  /// Announces all that will be copied into the stage.
  __device__ void expect(int bytes) const {
    if constexpr (kBulkCopies) {
      if (lane_index() != 0) return;
      asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(filled), "r"(bytes)
                   : "memory");
    }
  }

  /// Starts copying `count` runs of `bytes`, a multiple of 16, each a pitch after the last:
  /// by TMA from sm_90, and before that by cp.async. That does without the policy, with which
  /// CUDA 13.0 compiles this loop to an illegal instruction for sm_90.
  __device__ void copy(int offset, const std::byte* source, int bytes, std::uint64_t policy,
                       int count = 1, std::ptrdiff_t source_pitch = 0, int target_pitch = 0) const {
    if (kBulkCopies && !is_elected()) return;
#pragma unroll 1
    for (std::byte* target = memory + offset; count > 0;
         --count, target += target_pitch, source += source_pitch) {
      if constexpr (kBulkCopies) {
        asm volatile(THINBIT_BULK_COPY
                     ".mbarrier::complete_tx::bytes.L2::cache_hint "
                     "[%0], [%1], %2, [%3], %4;" ::"r"(shared_address(target)),
                     "l"(source), "r"(bytes), "r"(filled), "l"(policy)
                     : "memory");
      } else {
        const int own = 16 * lane_index();
#pragma unroll 8
        for (int at = 0; at < bytes - 511; at += 512)
          copy_async(target + own + at, source + own + at, true);
        if (const int at = bytes / 512 * 512 + own; at < bytes)
          copy_async(target + at, source + at, true);
      }
    }
  }

  /// Consumers get the stage once the copies so far have landed.
  __device__ void commit() const {
    if constexpr (kBulkCopies) {
      if (lane_index() == 0) arrive(filled);
    } else {
      commit_own_copies();
    }
  }

  /// In place of commit(), from each of the warps that fill a stage by cp.async.
  __device__ void commit_own_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(filled) : "memory");
  }

  /// In place of commit(), from each of the warps that fill a stage with their own stores.
  __device__ void hand_over() const { arrive(filled); }

  /// A consumer warp has finished with the stage. Its lanes' arrivals are one update.
  __device__ void release() const { arrive(filled + 8); }

 private:
  __device__ static void arrive(unsigned barrier) {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(barrier)
                 : "memory");
  }
};

/// A multistage pipeline in shared memory, which producer warps fill from global memory, and of
/// which every consumer warp sees every stage. Each thread keeps its own StageRing, as a cursor.
class StageRing {
 public:
  /// `barriers` has room for 16 bytes a stage.
  __device__ StageRing(std::byte* barriers, std::byte* memory, int stages, int stage_bytes)
      : first_{memory, shared_address(barriers)},
        next_(first_),
        end_(first_.filled + 16 * stages),
        stage_bytes_(stage_bytes) {}

  /// Called by the whole block, which it synchronises.
  __device__ void initialize(int consumer_warps, int producer_warps = 1) const {
    Stage::initialize(first_.filled, static_cast<int>(end_ - first_.filled) / 16,
                      producer_warps * Stage::kCopierArrivals, consumer_warps);
    __syncthreads();
  }

  /// The producer's next stage, once the consumers have left it.
  __device__ Stage reserve() {
    await_phase<false>(next_.filled + 8, parity_ ^ 1);
    return advance();
  }

  /// Called by the producer before it exits.
  __device__ static void finish_producing() {
    if constexpr (!kBulkCopies) wait_for_copies();
  }

  /// A consumer's next stage, once it is filled.
  __device__ Stage acquire() {
    await_phase<true>(next_.filled, parity_);
    return advance();
  }

 private:
  __device__ Stage advance() {
    const Stage stage = next_;
    next_ = {stage.memory + stage_bytes_, stage.filled + 16};
    if (next_.filled == end_) {
      next_ = first_;
      parity_ ^= 1;
    }
    return stage;
  }

  Stage first_;
  Stage next_;
  unsigned end_;  // address past the last barrier
  int stage_bytes_;
  int parity_ = 0;
};

#undef THINBIT_BULK_COPY
#undef THINBIT_POLL_BARRIER

}  // namespace thinbit::cuda
