#pragma once

#include <type_traits>

#include "cuda/resident/block.cuh"
#include "cuda/steps/delta_net/delta_tokens.cuh"

namespace thinbit::cuda {

template <int kBatch, int kSize>
__device__ __forceinline__ DeltaInputs<kBatch> receive_tokens(const ResidentBlock& block,
                                                              ExchangeSlot source,
                                                              const DeltaHead<kSize>& head,
                                                              int first, int count) {
  constexpr int kChannelLoads = 2 * kBatch;
  int channel_columns[] = {-1, -1};
  DeltaTokens<kSize, kBatch>::for_each_channel(
      [&](int slot, int channel) { channel_columns[slot] = head.column(channel); });
  // The token (x) and column (y) of each load: the channels, the gate, and the two halves of z.
  const auto place = [&](int i) -> int2 {
    if (i < kChannelLoads) return {i / 2, channel_columns[i % 2]};
    if (i == kChannelLoads) return {lane_index() / 2, head.gate_column()};
    return {block.warp, head.first_z() + head.first_of_four() + 2 * (i - kChannelLoads - 1)};
  };
  uint4 packets[kChannelLoads + 3];
  block.exchange.receive(source.link, packets, [&](int i) {
    const auto [token, column] = place(i);
    return PendingLoad{block.exchange.packet_of_float(source, first + token, column),
                       token < count && column >= 0};
  });
  const auto value = [&](int i) { return Exchange::float_in(packets[i], place(i).y); };
  DeltaInputs<kBatch> inputs{
      .gate = value(kChannelLoads),
      .z = Exchange::floats_in(packets[kChannelLoads + 1], packets[kChannelLoads + 2])};
#pragma unroll
  for (int i = 0; i < kChannelLoads; ++i) inputs.channels[i / 2][i % 2] = value(i);
  return inputs;
}

/// Runs the gated delta rule for one head of one sequence: its row, and any drafts.
template <int kSize, int kBatch>
__device__ __forceinline__ void recur(const ResidentBlock& block, const ResidentStep& step,
                                      const ResidentTask& task, std::byte* scratch) {
  if (block.warp >= delta_threads(kSize) / kWarpLanes) return;
  const DeltaNetStep& net = step.net.step;
  const Row start = block.memory.rows[task.row];
  auto& memory = *reinterpret_cast<ResidentDeltaMemory<kSize>*>(scratch);
  const DeltaHead<kSize> head(net, start.sequence, task.index);
  DeltaTokens<kSize, kBatch> tokens(head, start.position > 0, memory.token);
  // Only a lone token leaves registers for a copy.
  const std::conditional_t<kBatch == 1, StepOutput, const StepOutput&> out = step.output;
  // Told that one batch is all, the compiler frees the convolution's registers after it.
  const int rows = kBatch == 1 ? 1 : min(task.count, kResidentRows);
  tokens.take(
      rows, /*kept=*/1, net.logged_draft(start.sequence, 0), net.log_pitch,
      [&](int index, int count) THINBIT_INLINE {
        return receive_tokens<kBatch>(block, step.input, head, task.row + index, count);
      },
      [&](int index, float4 output) THINBIT_INLINE {
        float* staged = memory.outputs[block.warp];
        if (lane_index() < kSize / 4)
          *reinterpret_cast<float4*>(staged + head.first_of_four()) = output;
        __syncwarp();
        LaneValue elements[kSize / kWarpLanes];
#pragma unroll
        for (int i = 0; i < kSize / kWarpLanes; ++i) {
          const int at = i * kWarpLanes + lane_index();
          elements[i] =
              Exchange::element(out, task.row + index, head.first_output() + at, true, staged[at]);
        }
        block.exchange.send(out, elements);
      });
}

__device__ __forceinline__ void recur(const ResidentBlock& block, const ResidentStep& step,
                                      const ResidentTask& task, std::byte* scratch) {
  switch (step.net.head_size) {
    case 32:
      return recur<32, delta_batch(32)>(block, step, task, scratch);
    case 64:
      return recur<64, delta_batch(64)>(block, step, task, scratch);
    default:
      // Published models have this size, so a lone token of it gets shorter code.
      return task.count == 1 ? recur<128, 1>(block, step, task, scratch)
                             : recur<128, delta_batch(128)>(block, step, task, scratch);
  }
}

/// The producer warp brings into L2 what the consumers will load straight into registers.
__device__ __forceinline__ void prefetch_state(const ResidentBlock& block,
                                               const ResidentDeltaNet& net,
                                               const ResidentTask& task) {
  const int size = net.head_size;
  prefetch(net.step.state(block.memory.rows[task.row].sequence, task.index, size),
           4 * delta_state_floats(size));
  prefetch(net.step.taps + task.index * kDeltaKernelSize * 3 * size,
           4 * kDeltaKernelSize * 3 * size);
}

}  // namespace thinbit::cuda
