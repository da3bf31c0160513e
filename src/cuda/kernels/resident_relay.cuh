#pragma once

#include "cuda/kernels/float_tile.cuh"
#include "cuda/kernels/hadamard.cuh"
#include "cuda/kernels/resident_block.cuh"

// The resident kernel's steps whose input is a whole vector of floats.
namespace thinbit::cuda {

/// Task [slab][row].
__device__ __forceinline__ void relay(const ResidentBlock& block, const ResidentStep& step,
                                      int task, std::byte* scratch) {
  const ResidentRelay& relay = step.relay;
  const int row = task % block.rows();
  const int slab = task / block.rows();
  const auto place_in = [&](int any_slab) {
    const int first = any_slab * kRelayColumns;
    return Post::Place{row, first, static_cast<int>(threadIdx.x / 4),
                       min(kRelayColumns, relay.columns - first)};
  };
  // A rotation that spans two slabs begins with their sum or their difference.
  const int span = relay.rotation_block > kRelayColumns ? 2 : 1;
  BlockValues raw{};
  BlockValues gained{};
#pragma unroll 1
  for (int other = slab & -span; other <= (slab | (span - 1)); ++other) {
    const Post::Place from = place_in(other);
    BlockValues factors = Post::gain_at(step.outlet, from);
    if (relay.signs != nullptr) {
      factors = factors * load_block<false>(relay.signs + from.first, from.index, from.count);
    }
    const BlockValues values =
        relay.plain != nullptr
            ? load_block<true>(relay.plain + row * relay.plain_pitch + from.first, from.index, from.count)
            : block.post.receive_block(step.input, from);
    if (other == slab) raw = values;
    const float half = (other & slab & 1) != 0 ? -M_SQRT1_2f : M_SQRT1_2f;
    gained = gained + values * factors * (span == 1 ? 1 : half);
  }
  block.mark(1);  // TUNE
  if (relay.signs != nullptr) {
    gained = hadamard(gained, min(relay.rotation_block, kRelayColumns),
                      reinterpret_cast<float*>(scratch), kRelayColumns, kWorkerThreads);
  }
  block.post.send(step.outlet, place_in(slab), raw, gained);
  block.mark(3);  // TUNE
}

/// Task [rows of the matrix][row of the batch].
__device__ __forceinline__ void multiply_thin(const ResidentBlock& block,
                                              const ResidentStep& step, int task,
                                              std::byte* scratch) {
  constexpr int kOutputs = kLetterFloats;
  constexpr int kBatch = 5;
  constexpr int kStride = 4 * kWorkerThreads;
  const ResidentThinProduct& thin = step.thin;
  const int columns = thin.matrix.columns;
  const int row = task % block.rows();
  const int first_output = task / block.rows() * kOutputs;
  const int letters = block.post.first_letter(step.input, row);

  float sums[kOutputs + 1] = {};  // the last is of the squares
#pragma unroll 1
  for (int first = 0; first < columns; first += kBatch * kStride) {
    const auto column = [&](int i) { return first + i * kStride + static_cast<int>(4 * threadIdx.x); };
    float4 weights[kBatch][kOutputs];
    float4 gains[kBatch];
    with_float_layout(thin.matrix.layout, [&]<Layout L>() THINBIT_INLINE {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int at = min(column(i), columns - 4);
        gains[i] = thin.gain != nullptr ? load_as<float4>(thin.gain + at) : float4{1, 1, 1, 1};
#pragma unroll
        for (int each = 0; each < kOutputs; ++each) {
          weights[i][each] = row_weights<L>(thin.matrix, first_output + each, at);
        }
      }
    });
    uint4 pairs[2 * kBatch];
    block.post.receive(step.input.link, pairs, [&](int i) {
      return column(i / 2) < columns ? letters + column(i / 2) / kLetterFloats + i % 2 : Post::kNoLetter;
    });
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float4 values = Post::floats_of(pairs[2 * i], pairs[2 * i + 1]);
#pragma unroll
      for (int each = 0; each < kOutputs; ++each) sums[each] += dot(values * gains[i], weights[i][each]);
      sums[kOutputs] += dot(values, values);
    }
  }

  auto& [outputs, of_warps] = *reinterpret_cast<ThinProductMemory*>(scratch);
#pragma unroll
  for (int each = 0; each <= kOutputs; ++each) {
    const float sum = lane_sum(sums[each]);
    if (lane_index() == 0) of_warps[block.warp][each] = sum;
  }
  sync_first(kWorkerThreads);
  if (block.warp != 0) return;
  float sum = 0;
#pragma unroll
  for (const auto& parts : of_warps) {
    sum += parts[min(lane_index(), kOutputs)];
  }
  const float squares = __shfl_sync(kAllLanes, sum, kOutputs);
  if (thin.gain != nullptr) sum *= inverse_rms(squares, columns, thin.epsilon);
  if (lane_index() < kOutputs) {
    outputs[lane_index()] = sum + (thin.bias != nullptr ? thin.bias[first_output + lane_index()] : 0);
  }
  block.post.send_vector(step.outlet, row, thin.first_output + first_output, outputs,
                         min(kOutputs, thin.matrix.rows - first_output));
  block.mark(3);  // TUNE
}

}  // namespace thinbit::cuda
