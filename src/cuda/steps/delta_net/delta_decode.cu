// Single tokens of a gated delta net, in place. A block serves one head of one sequence, and loads
// its state while the projection is still running.
#include "cuda/steps/delta_net/delta_tokens.cuh"

namespace thinbit::cuda {
namespace {

template <int kBatch, int kSize>
__device__ __forceinline__ DeltaInputs<kBatch> load_inputs(const DeltaHead<kSize>& head, int first,
                                                           int count) {
  const auto row = [&](unsigned index) { return first + min(static_cast<int>(index), count - 1); };
  DeltaInputs<kBatch> inputs{.gate = head.gate(row(lane_index() / 2)),
                             .z = head.z(row(threadIdx.x / kWarpLanes))};
#pragma unroll
  for (int index = 0; index < kBatch; ++index) {
    DeltaTokens<kSize, kBatch>::for_each_channel([&](int slot, int channel) {
      inputs.channels[index][slot] = *head.input(row(index), channel);
    });
  }
  return inputs;
}

template <int kSize, bool kDrafts>
__device__ __forceinline__ void decode(const DeltaDecodeParams& p) {
  __shared__ DeltaTokenMemory<kSize> memory;
  const DeltaNetStep& step = p.step;
  const int first = p.first_row + static_cast<int>(blockIdx.y);
  const Row row = step.sequences.rows[first];
  const int count =
      kDrafts ? run_length(step.sequences.rows, static_cast<int>(gridDim.y), first) : 1;
  if (count == 0 || !step.sequences.admit(row)) return pdl_wait();
  const DeltaHead<kSize> head(step, row.sequence, static_cast<int>(blockIdx.x));
  constexpr int kBatch = kDrafts ? delta_batch(kSize) : 1;
  DeltaTokens<kSize, kBatch> tokens(head, row.position > 0, memory);

  pdl_wait();
  pdl_launch_dependents();
  tokens.take(
      count, /*kept=*/1, step.logged_draft(row.sequence, 0), step.log_pitch,
      [&](int index, int batch) { return load_inputs<kBatch>(head, first + index, batch); },
      [&](int index, float4 output) {
        if (lane_index() < kSize / 4) head.output(first + index) = output;
      });
}

template <int kSize>
__device__ __forceinline__ void accept(const DeltaAcceptParams& p) {
  __shared__ DeltaTokenMemory<kSize> memory;
  const DeltaNetStep step = p.steps[blockIdx.y];
  const DeltaHead<kSize> head(step, p.sequence, static_cast<int>(blockIdx.x));
  constexpr int kBatch = delta_batch(kSize);
  DeltaTokens<kSize, kBatch> tokens(head, /*has_past=*/true, memory);
  const int first = p.sequence * step.most_drafts;
  tokens.take(
      p.drafts, /*kept=*/p.drafts, nullptr, 0,
      [&](int index, int batch) { return load_inputs<kBatch>(head, first + index, batch); },
      [](int /*index*/, float4 /*output*/) {});
}

}  // namespace

// With 112 registers a block fits beside a single-token GEMV, or beside another of its own.
#define THINBIT_DELTA_DECODE_KERNELS(size)                               \
  extern "C" __global__ void __maxnreg__(112)                            \
      delta_decode_##size(const __grid_constant__ DeltaDecodeParams p) { \
    decode<size, false>(p);                                              \
  }                                                                      \
  extern "C" __global__ void __maxnreg__(168)                            \
      delta_check_##size(const __grid_constant__ DeltaDecodeParams p) {  \
    decode<size, true>(p);                                               \
  }                                                                      \
  extern "C" __global__ void __maxnreg__(128)                            \
      delta_accept_##size(const __grid_constant__ DeltaAcceptParams p) { \
    accept<size>(p);                                                     \
  }
THINBIT_DELTA_DECODE_KERNELS(32)
THINBIT_DELTA_DECODE_KERNELS(64)
THINBIT_DELTA_DECODE_KERNELS(128)

}  // namespace thinbit::cuda
