// A persistent megakernel: a whole decode step, with one warp-specialised block on each SM.
//
//   scheduler   queues this block's share of the program for the others, some steps ahead
//   producer    copies this block's weights, keys and values into a ring, and waits for no
//               activation but a router's logits
//   consumers   wait for a step's input, compute, and except in a matmul send the result
//   epilogue    adds up the consumers' sums, applies the epilogue, and sends the result on, already
//               quantised for the next matmul
//
// No barrier spans the blocks: each polls global memory for just the activations that it needs.
// The launch is cooperative, so the blocks that it waits for are running.
#define THINBIT_REREAD_THREAD_INDEX  // against register spills: see thread_index()

#include "cuda/resident/attention.cuh"
#include "cuda/resident/combine.cuh"
#include "cuda/resident/delta_net.cuh"
#include "cuda/resident/epilogue_warp.cuh"
#include "cuda/resident/matmul.cuh"
#include "cuda/resident/requantize.cuh"
#include "cuda/resident/scheduler_warp.cuh"

namespace thinbit::cuda {
namespace {

constexpr int kProducerWarp = kConsumerWarps;
constexpr int kEpilogueWarp = kConsumerWarps + 1;

__device__ __forceinline__ void run_producer(ResidentBlock& block) {
  RingProducer ring(block.ring, block.p.schedule.lead_bytes);
  ExchangeSlot routed_by;  // the logits that chose `own_expert`
  int own_expert = 0;
  block.for_each_assignment([&](const ResidentStep& step, const ResidentTask& task) THINBIT_INLINE {
    if (step.kind == StepKind::kMatmul) {
      if (!step.matmul.is_routed()) return stream_matmul(step.matmul, task, ring);
      const ResidentRouting& routing = step.matmul.routing;
      if (routing.logits.link != routed_by.link || routing.logits.at != routed_by.at) {
        own_expert = await_routing(block.exchange, routing).expert;
        routed_by = routing.logits;
      }
      return stream_experts(step.matmul, task, own_expert, ring);
    }
    if (step.kind == StepKind::kDeltaNet) prefetch_state(block, step.net, task);
    if (step.kind == StepKind::kAttention) {
      stream_cache(step.attention.step, block.memory.rows[task.row].sequence, task.gqa.kv_head,
                   task.split, ring);
    }
    ring.lend(step.scratch_bytes);  // an unfilled stage, as the consumers' scratch memory
  });
  StageRing::finish_producing();
}

__device__ __forceinline__ void run_consumer(ResidentBlock& block) {
  block.for_each_assignment([&](const ResidentStep& step, const ResidentTask& task) THINBIT_INLINE {
    if (step.kind == StepKind::kMatmul) {
      return block.has_lone_row(step.matmul) ? multiply<1>(block, step, task)
                                             : multiply<kResidentRows>(block, step, task);
    }
    if (step.kind == StepKind::kAttention) return AttentionTask(block, step, task).run();
    const Stage scratch = block.ring.acquire(step.scratch_bytes);
    switch (step.kind) {
      case StepKind::kDeltaNet:
        recur(block, step, task, scratch.memory);
        break;
      case StepKind::kRequantize:
        requantize(block, step, task);
        break;
      case StepKind::kRotation:
        rotate(block, step, task, scratch.memory);
        break;
      case StepKind::kCombine:
        combine(block, step, task);
        break;
      default:
        skinny_gemv(block, step, task, scratch.memory);
    }
    scratch.release();
  });
}

__device__ __forceinline__ void run_epilogue(ResidentBlock& block) {
  block.for_each_assignment([&](const ResidentStep& step, const ResidentTask& task) THINBIT_INLINE {
    if (step.kind != StepKind::kMatmul) return;
    block.has_lone_row(step.matmul) ? EpilogueWarp<1>(block, step).run(task)
                                    : EpilogueWarp<kResidentRows>(block, step).run(task);
  });
  // The next launch counts its epochs on from here.
  if (lane_index() == 0)
    block.p.epochs[blockIdx.x] = block.exchange.epoch(block.p.schedule.links - 1);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kResidentThreads, 1)
    resident(const __grid_constant__ ResidentParams p) {
  extern __shared__ __align__(128) std::byte shared[];
  ResidentBlock block(p, with_address_in_register(shared));
  bool admitted = true;
  if (const int index = static_cast<int>(threadIdx.x); index < kResidentRows) {
    const Row row = p.sequences.rows[min(index, block.rows() - 1)];
    block.memory.rows[index] = row;
    admitted = p.sequences.admit(row);
  }
  if (threadIdx.x == 0) block.memory.codebook = -1;
  block.ring.initialize(kConsumerWarps);
  block.sums.initialize(/*producer_warps=*/kConsumerWarps, /*consumer_warps=*/1);
  block.assignments.initialize(/*producer_warps=*/1, /*consumer_warps=*/kConsumerWarps + 2);
  // Every block bounds-checks the same rows, so all leave or none does.
  if (__syncthreads_and(static_cast<int>(admitted)) == 0) return;

  if (block.warp < kConsumerWarps) {
    run_consumer(block);
  } else if (block.warp == kProducerWarp) {
    run_producer(block);
  } else if (block.warp == kEpilogueWarp) {
    run_epilogue(block);
  } else {
    SchedulerWarp(block).run();
  }
}

}  // namespace thinbit::cuda
