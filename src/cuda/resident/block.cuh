#pragma once

#include "cuda/device/byte_ring.cuh"
#include "cuda/device/slot_queue.cuh"
#include "cuda/resident/exchange.cuh"

namespace thinbit::cuda {

/// What a thread of the resident kernel knows, whatever its role, and its cursors in the queues.
struct ResidentBlock {
  __device__ ResidentBlock(const ResidentParams& params, std::byte* shared)
      : p(params),
        memory(*reinterpret_cast<ResidentMemory*>(shared)),
        exchange(p, p.epochs[blockIdx.x]),
        assignments(memory.assignment_barriers, memory.assignments),
        sums(memory.sum_barriers, memory.sums),
        ring(memory.ring_barriers, shared + p.schedule.ring_at, p.schedule.ring_bytes),
        warp(warp_index()) {}

  __device__ static int count() { return static_cast<int>(gridDim.x); }
  [[nodiscard]] __device__ int rows() const { return p.rows; }

  /// Whether an assignment of this matmul is for one row.
  [[nodiscard]] __device__ bool has_lone_row(const ResidentMatmul& matmul) const {
    return rows() == 1 || matmul.is_routed();
  }

  /// Holds the input of a matmul or of attention.
  [[nodiscard]] __device__ std::byte* input_memory() const {
    return reinterpret_cast<std::byte*>(&memory + 1);
  }

  /// Where this consumer keeps its part of a matmul's input.
  [[nodiscard]] __device__ std::byte* input_tiles() const {
    return input_memory() + warp * p.schedule.consumer_input_bytes;
  }

  /// Calls work(step, task) for each of this block's assignments.
  template <class Work>
  __device__ __forceinline__ void for_each_assignment(Work work) {
    while (true) {
      const Stage slot = assignments.acquire();
      const auto& [step, task] = *reinterpret_cast<const Assignment*>(slot.memory);
      if (step.kind == StepKind::kEnd) return slot.release();
      work(step, task);
      slot.release();
    }
  }

  const ResidentParams& p;
  ResidentMemory& memory;
  Exchange exchange;
  /// Work from the scheduler warp to all other warps.
  SlotQueue<kQueuedAssignments, sizeof(Assignment)> assignments;
  /// Partial sums from the consumer warps to the epilogue warp.
  SlotQueue<kQueuedSums, sizeof(ConsumerSums)> sums;
  /// Weights from the producer warp to the consumer warps.
  ByteRing ring;
  int warp;
};

}  // namespace thinbit::cuda
