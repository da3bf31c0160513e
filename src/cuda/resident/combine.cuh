#pragma once

#include "cuda/resident/block.cuh"

namespace thinbit::cuda {

/// A Combine step, a value to a thread. It waits for the oldest operands first, which have most
/// likely arrived.
__device__ __forceinline__ void combine(const ResidentBlock& block, const ResidentStep& step,
                                        const ResidentTask& task) {
  const ResidentCombine& params = step.combine;
  const CombineRule& rule = params.rule;
  const int column = task.index * kRequantizeColumns + static_cast<int>(thread_index());
  const bool exists = column < rule.size;
  const auto receive = [&](ExchangeSlot slot) {
    return block.exchange.receive_float(slot, task.row, column, exists && slot.exists());
  };
  const float own_weight = rule.norm_weight != nullptr && exists ? rule.norm_weight[column] : 1;
  const float next_weight = Exchange::norm_weight_at(step.output, column, exists);
  const float added = receive(params.added);
  const float input = receive(step.input);
  float factor[1];
  block.exchange.receive_norm_factors<6>(params.squares, rule.size, rule.epsilon, task.row, 1,
                                         factor);
  float value = rule.formula(input * factor[0] * own_weight, added);
  if (params.gate.exists()) value = gated(rule.activation, receive(params.gate), value);
  block.exchange.send(step.output,
                      {LaneValue{task.row, column, exists, value, value * next_weight}});
}

}  // namespace thinbit::cuda
