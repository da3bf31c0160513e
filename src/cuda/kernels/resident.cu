// A whole decode step in one kernel, with one block on each multiprocessor. Its warps have roles:
//
//   reader    copies the program into shared memory, some steps ahead
//   streamer  copies this block's weights into a ring, and never waits for an activation
//   workers   wait for a step's input, and compute
//   finisher  adds up the workers' sums, applies the epilogue, and sends the result on, already
//             quantised for the next product
//
// No barrier spans the blocks: each waits for just the letters that it needs.
#include "cuda/kernels/resident_attention.cuh"
#include "cuda/kernels/resident_delta_net.cuh"
#include "cuda/kernels/resident_product.cuh"
#include "cuda/kernels/resident_relay.cuh"

namespace thinbit::cuda {
namespace {

constexpr int kStreamer = kWorkerWarps;
constexpr int kFinisher = kWorkerWarps + 1;

/// Of a step that is not a product.
__device__ __forceinline__ int task_count(const ResidentBlock& block,
                                          const ResidentStep& step) {
  switch (step.kind) {
    case StepKind::kAttention: return AttentionTasks(block, step.attention).count;
    case StepKind::kDeltaNet: return block.rows() * step.net.step.value_heads;
    case StepKind::kRelay: return block.rows() * ceil_div(step.relay.columns, kRelayColumns);
    default: return block.rows() * ceil_div(step.thin.matrix.rows, kLetterFloats);
  }
}

__device__ __forceinline__ void read_program(ResidentBlock& block) {
#pragma unroll 1
  for (int index = 0; index < block.p.step_count; ++index) {
    const Stage stage = block.steps.template reserve<Patience>();
    stage.expect(sizeof(ResidentStep));
    stage.copy(0, reinterpret_cast<const std::byte*>(block.p.steps + index), sizeof(ResidentStep),
               cache_policy(/*read_once=*/false));
    stage.commit();
  }
  StageRing::finish_producing();
}

/// Brings into L2 what a task will load straight into registers.
__device__ __forceinline__ void prefetch_task(const ResidentBlock& block,
                                              const ResidentStep& step, int index) {
  if (step.kind == StepKind::kDeltaNet && (block.p.tune[0] & 1) == 0) {
    const DeltaNetTask task(block, step.net.step, index);
    const int size = step.net.head_size;
    if (task.rows == 0) return;
    prefetch(step.net.step.state(task.start.sequence, task.head, size), 4 * delta_state_floats(size));
    prefetch(step.net.step.taps + task.head * kDeltaTaps * 3 * size, 4 * kDeltaTaps * 3 * size);
  }
  if (step.kind == StepKind::kAttention && (block.p.tune[0] & 2) == 0) {
    AttentionTask(block, step, index, nullptr).prefetch_cache();
  }
}

__device__ __forceinline__ void stream(ResidentBlock& block) {
  RingFiller ring(block.ring, block.p.schedule.top_up_bytes);
  block.for_each_step([&](const ResidentStep& step) THINBIT_INLINE {
    block.mark(5);  // TUNE
    if (step.kind == StepKind::kProduct) return stream_product(step, ring);
    const int count = task_count(block, step);
#pragma unroll 1
    for (int task = block.first_task(step); task < count; task += block.count()) {
      prefetch_task(block, step, task);
      ring.lend(step.scratch_bytes);
    }
  });
  StageRing::finish_producing();
}

__device__ __forceinline__ void work(ResidentBlock& block) {
  block.for_each_step([&](const ResidentStep& step) THINBIT_INLINE {
    block.mark(0);  // TUNE
    if (step.kind == StepKind::kProduct) {
      return block.rows() == 1 ? multiply<1>(block, step) : multiply<kResidentRows>(block, step);
    }
    const int count = task_count(block, step);
#pragma unroll 1
    for (int task = block.first_task(step); task < count; task += block.count()) {
      const Stage scratch = block.ring.acquire(step.scratch_bytes);
      switch (step.kind) {
        case StepKind::kAttention: AttentionTask(block, step, task, scratch.memory).run(); break;
        case StepKind::kDeltaNet: recur(block, step, task, scratch.memory); break;
        case StepKind::kRelay: relay(block, step, task, scratch.memory); break;
        default: multiply_thin(block, step, task, scratch.memory);
      }
      order_before_copies();
      scratch.release();
    }
  });
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kResidentThreads, 1)
    resident(const __grid_constant__ ResidentParams p) {
  extern __shared__ __align__(128) std::byte shared[];
  ResidentBlock block(p, shared);
  bool admitted = true;
  if (const int index = static_cast<int>(threadIdx.x); index < kResidentRows) {
    const Row row = p.sequences.rows[min(index, block.rows() - 1)];
    block.memory.rows[index] = row;
    admitted = p.sequences.admit(row);
  }
  block.ring.initialize();
  block.sums.initialize(/*consumer_warps=*/1, kWorkerThreads);
  block.steps.initialize(kWorkerWarps + 2);
  if (__syncthreads_and(static_cast<int>(admitted)) == 0) return;

  if (block.warp < kWorkerWarps) {
    work(block);
  } else if (block.warp == kStreamer) {
    stream(block);
  } else if (block.warp == kFinisher) {
    block.for_each_step([&](const ResidentStep& step) THINBIT_INLINE {
      if (step.kind == StepKind::kProduct) finish_product(block, step);
    });
    if (lane_index() == 0) p.stamps[blockIdx.x] = block.post.stamp(p.schedule.links - 1);
  } else {
    read_program(block);
  }
}

}  // namespace thinbit::cuda
