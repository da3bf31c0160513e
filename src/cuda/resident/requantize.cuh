#pragma once

#include <numbers>

#include "cuda/device/hadamard.cuh"
#include "cuda/resident/block.cuh"
#include "cuda/weights/float_tile.cuh"

// The resident kernel's steps on a float vector: requantise, Hadamard rotation and skinny GEMV.
namespace thinbit::cuda {

__device__ __forceinline__ void requantize(const ResidentBlock& block, const ResidentStep& step,
                                           const ResidentTask& task) {
  const ResidentRequantize& params = step.requantize;
  const int column = task.index * kRequantizeColumns + static_cast<int>(thread_index());
  const bool exists = column < params.columns;
  const float norm_weight = Exchange::norm_weight_at(step.output, column, exists);
  float value = 0;
  if (params.plain == nullptr) {
    value = block.exchange.receive_float(step.input, task.row, column, exists);
  } else if (exists) {
    value = params.plain[task.row * params.plain_pitch + column];
  }
  block.exchange.send(step.output,
                      {LaneValue{task.row, column, exists, value, value * norm_weight}});
}

/// This thread's eight of a row's `count` floats from column `first`, with zeros past those.
__device__ __forceinline__ BlockValues receive_block(const Exchange& exchange, ExchangeSlot slot,
                                                     int row, int first, int count) {
  const int own = static_cast<int>(kBlockColumns * (thread_index() / 4) + 4 * (thread_index() % 4));
  uint4 pairs[4];
  exchange.receive(slot.link, pairs, [&](int i) {
    const int column = own + 16 * (i / 2) + kPacketFloats * (i % 2);
    return PendingLoad{exchange.packet_of_float(slot, row, first + column), column < count};
  });
  return {Exchange::floats_in(pairs[0], pairs[1]), Exchange::floats_in(pairs[2], pairs[3])};
}

__device__ __forceinline__ void rotate(const ResidentBlock& block, const ResidentStep& step,
                                       const ResidentTask& task, std::byte* scratch) {
  const ResidentRequantize& params = step.requantize;
  auto& memory = *reinterpret_cast<RotationMemory*>(scratch);
  const int row = task.row;
  const int slab = task.index;
  const int own = static_cast<int>(thread_index() / 4);
  // A rotation that spans two slabs begins with their sum or their difference.
  const int span = params.rotation_block > kRotationColumns ? 2 : 1;
  BlockValues raw{};
  BlockValues weighted{};
#pragma unroll 1
  for (int other = slab & -span; other <= (slab | (span - 1)); ++other) {
    const int first = other * kRotationColumns;
    const int count = params.columns - first;
    BlockValues factors = load_block<false>(params.signs + first, own, count);
    if (step.output.norm_weight != nullptr)
      factors = factors * load_block<false>(step.output.norm_weight + first, own, count);
    const BlockValues values = receive_block(block.exchange, step.input, row, first, count);
    if (other == slab) raw = values;
    constexpr float kRootHalf = std::numbers::sqrt2_v<float> / 2;
    const float half = (other & slab & 1) != 0 ? -kRootHalf : kRootHalf;
    weighted = weighted + values * factors * (span == 1 ? 1 : half);
  }
  weighted = hadamard(weighted, min(params.rotation_block, kRotationColumns), memory.weighted,
                      kRotationColumns, kConsumerThreads);

  store_block(memory.values, own, kRotationColumns, raw);
  store_block(memory.weighted, own, kRotationColumns, weighted);
  __syncwarp();
  const StepOutput out = step.output;
  const auto element = [&](int at) {
    const int column = slab * kRotationColumns + at;
    return LaneValue{row, column, column < params.columns, memory.values[at], memory.weighted[at]};
  };
  constexpr int kWarpColumns = kRotationColumns / kConsumerWarps;
#pragma unroll 1
  for (int first = 0; first < kWarpColumns; first += 4 * kWarpLanes) {
    const int at = block.warp * kWarpColumns + first + lane_index();
    block.exchange.send(out, {element(at), element(at + 32), element(at + 64), element(at + 96)});
  }
}

__device__ __forceinline__ void skinny_gemv(const ResidentBlock& block, const ResidentStep& step,
                                            const ResidentTask& task, std::byte* scratch) {
  constexpr int kOutputs = kPacketFloats;
  constexpr int kBatch = 5;
  constexpr int kStride = 4 * kConsumerThreads;
  const ResidentSkinnyGemv& skinny = step.skinny;
  const int columns = skinny.matrix.columns;
  const int first_output = task.index * kOutputs;

  float sums[kOutputs + 1] = {};  // the last is the sum of squares
#pragma unroll 1
  for (int first = 0; first < columns; first += kBatch * kStride) {
    const auto column = [&](int i) {
      return first + i * kStride + static_cast<int>(4 * thread_index());
    };
    float4 weights[kBatch][kOutputs];
    float4 norm_weights[kBatch];
    with_float_layout(skinny.matrix.layout, [&]<Layout L>() THINBIT_INLINE {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int at = min(column(i), columns - 4);
        norm_weights[i] = skinny.norm_weight != nullptr ? load_as<float4>(skinny.norm_weight + at)
                                                        : float4{1, 1, 1, 1};
#pragma unroll
        for (int each = 0; each < kOutputs; ++each) {
          weights[i][each] = row_weights<L>(skinny.matrix, first_output + each, at);
        }
      }
    });
    uint4 pairs[2 * kBatch];
    block.exchange.receive(step.input.link, pairs, [&](int i) {
      return PendingLoad{
          block.exchange.packet_of_float(step.input, task.row, column(i / 2)) + i % 2,
          column(i / 2) < columns};
    });
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float4 values = Exchange::floats_in(pairs[2 * i], pairs[2 * i + 1]);
#pragma unroll
      for (int each = 0; each < kOutputs; ++each)
        sums[each] += dot(values * norm_weights[i], weights[i][each]);
      sums[kOutputs] += dot(values, values);
    }
  }

  auto& of_warps = reinterpret_cast<SkinnyGemvMemory*>(scratch)->of_warps;
#pragma unroll
  for (int each = 0; each <= kOutputs; ++each) {
    const float sum = lane_sum(sums[each]);
    if (lane_index() == 0) of_warps[block.warp][each] = sum;
  }
  sync_first(kConsumerThreads);
  if (block.warp != 0) return;
  float sum = 0;
#pragma unroll
  for (const auto& parts : of_warps) {
    sum += parts[min(lane_index(), kOutputs)];
  }
  const float squares = __shfl_sync(kAllLanes, sum, kOutputs);
  if (skinny.norm_weight != nullptr) sum *= inverse_rms(squares, columns, skinny.epsilon);
  const int output = first_output + lane_index();
  const bool exists = lane_index() < kOutputs && output < skinny.matrix.rows;
  if (exists && skinny.bias != nullptr) sum += skinny.bias[output];
  block.exchange.send(step.output, {Exchange::element(step.output, task.row,
                                                      skinny.first_output + output, exists, sum)});
}

}  // namespace thinbit::cuda
