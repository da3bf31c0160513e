#pragma once

#include "cuda/kernels/byte_ring.cuh"
#include "cuda/kernels/post.cuh"

namespace thinbit::cuda {

/// What a thread of the resident kernel knows, whatever its role, and its cursors in the queues.
struct ResidentBlock {
  __device__ ResidentBlock(const ResidentParams& params, std::byte* shared)
      : p(params),
        memory(*reinterpret_cast<ResidentMemory*>(shared)),
        post(p, p.stamps[blockIdx.x]),
        steps(bytes_of(memory.step_barriers), bytes_of(memory.steps), kQueuedSteps,
              sizeof(ResidentStep)),
        sums(bytes_of(memory.sum_barriers), bytes_of(&memory + 1), kQueuedSums, p.schedule.sum_bytes),
        ring(memory.ring_barriers, shared + p.schedule.ring_at, p.schedule.ring_bytes),
        warp(warp_index()) {}

  [[nodiscard]] __device__ int rows() const { return p.rows; }
  [[nodiscard]] __device__ std::byte* input_tiles() const { return bytes_of(&memory) + p.schedule.input_at + warp * p.schedule.worker_input_bytes; }

  __device__ static int count() { return static_cast<int>(gridDim.x); }
  /// The others follow count() apart.
  __device__ static int first_task(const ResidentStep& step) {
    const int task = static_cast<int>(blockIdx.x) - step.first_block;
    return task < 0 ? task + count() : task;
  }

  /// Calls `work` with each step of the program.
  template <class Work>
  __device__ __forceinline__ void for_each_step(Work work) {
#pragma unroll 1
    for (int left = p.step_count; left > 0; --left) {
      const Stage stage = steps.acquire<Patience>();
      trace_step = p.step_count - left;  // TUNE
      work(*reinterpret_cast<const ResidentStep*>(stage.memory));
      stage.release();
    }
  }

  int trace_step = 0;                     // TUNE
  __device__ void mark(int what) const {  // TUNE
#ifdef THINBIT_TRACE                      // TUNE
    if (p.trace != nullptr && lane_index() == 0 && (warp == 0 || warp >= kWorkerWarps)) {  // TUNE
      unsigned long long now;                                                              // TUNE
      asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));                               // TUNE
      p.trace[(trace_step * gridDim.x + blockIdx.x) * 8 + what] = now;                     // TUNE
    }                                                                                      // TUNE
#endif                                                                                     // TUNE
  }                                                                                        // TUNE

  const ResidentParams& p;
  ResidentMemory& memory;
  Post post;
  StageRing steps;  ///< from the reader to everybody else
  StageRing sums;   ///< from the workers to the finisher
  ByteRing ring;    ///< from the streamer to the workers
  int warp;

 private:
  __device__ static std::byte* bytes_of(void* address) { return static_cast<std::byte*>(address); }
};

}  // namespace thinbit::cuda
