#pragma once

#include "cuda/kernels/delta_tokens.cuh"
#include "cuda/kernels/resident_block.cuh"

namespace thinbit::cuda {

/// A delta net's tasks are numbered [row][head]. That of a sequence's first row does its drafts too.
struct DeltaNetTask {
  __device__ DeltaNetTask(const ResidentBlock& block, const DeltaNetStep& net, int task)
      : first_row(task / net.value_heads),
        head(task % net.value_heads),
        rows(run_length(block.memory.rows, block.rows(), first_row)),
        start(block.memory.rows[first_row]) {}

  int first_row;
  int head;
  int rows;
  Row start;
};

template <int kSize>
__device__ __forceinline__ void recur(const ResidentBlock& block, const ResidentStep& step,
                                      const DeltaNetTask& task, std::byte* scratch) {
  constexpr int kWarps = delta_threads(kSize) / kWarpLanes;
  constexpr int kRowVectors = 6;
  if (task.rows == 0 || block.warp >= kWarps) return;
  const DeltaNetStep& net = step.net.step;
  auto& memory = *reinterpret_cast<ResidentDeltaMemory<kSize>*>(scratch);
  const DeltaHead<kSize> head(net, task.start.sequence, task.head);
  DeltaTokens<kSize> tokens(head, task.start.position > 0, memory.token);

  const int part = lane_index() % kRowVectors;
  const int whole = part < 3 ? head.column(part * kSize) : head.first_z();
  const int single = part == 4 ? head.alpha_column() : head.beta_column();
  const Post::Vectors vectors{
      .link = step.input.link,
      .count = kRowVectors * task.rows,
      .own_first_letter =
          block.post.first_letter(step.input, task.first_row + lane_index() / kRowVectors) +
          (part < 4 ? whole : single) / kLetterFloats,
      .own_floats = part < 4 ? kSize : 1};
  block.post.receive_vectors<kSize, 3>(vectors, block.warp, kWarps, memory.input[0][0], kSize);
  tokens.synchronize();
  block.mark(1);  // TUNE

  tokens.check(
      task.rows, net.logged_draft(task.start.sequence, 0), net.log_pitch,
      [&](int index) {
        const auto& row = memory.input[index];
        DeltaInput input{.alpha_and_beta = {row[4][head.alpha_column() % kLetterFloats],
                                            row[5][head.beta_column() % kLetterFloats]},
                         .z = load_as<float4>(row[3] + head.first_of_four())};
        tokens.for_each_channel([&](int slot, int channel) {
          input.channels[slot] = row[channel / kSize][channel % kSize];
        });
        return input;
      },
      [&](int index, float4 output) THINBIT_INLINE {
        if (head.team() == 0)
          *reinterpret_cast<float4*>(memory.output + head.first_of_four()) = output;
        block.post.send_vector(step.outlet, task.first_row + index, head.first_output(),
                               memory.output, kSize);
        block.mark(3);  // TUNE
      });
  block.mark(2);  // TUNE
}

__device__ __forceinline__ void recur(const ResidentBlock& block, const ResidentStep& step,
                                      int task_index, std::byte* scratch) {
  const DeltaNetTask task(block, step.net.step, task_index);
  switch (step.net.head_size) {
    case 32: return recur<32>(block, step, task, scratch);
    case 64: return recur<64>(block, step, task, scratch);
    default: return recur<128>(block, step, task, scratch);
  }
}

}  // namespace thinbit::cuda
