#pragma once

#include <type_traits>

#include "cuda/resident/exchange.cuh"
#include "cuda/steps/experts/top_k.cuh"

namespace thinbit::cuda {

/// Waits for the router's logits, and chooses the experts. Every warp that needs them does so for
/// itself, which is quicker than another hand-off.
__device__ __forceinline__ ChosenExpert await_routing(const Exchange& exchange,
                                                      const ResidentRouting& routing) {
  return choose_experts(routing.rule, [&](auto& logits) THINBIT_INLINE {
    uint4 packets[std::remove_reference_t<decltype(logits)>::kCount / kPacketFloats];
    exchange.receive(routing.logits.link, packets, [&](int i) {
      const int expert = logits.expert_of(kPacketFloats * i);
      return PendingLoad{exchange.packet_of_float(routing.logits, 0, expert),
                         expert < routing.rule.experts};
    });
#pragma unroll
    for (int i = 0; i < logits.kCount; ++i)
      logits.values[i] = Exchange::float_in(packets[i / kPacketFloats], i);
  });
}

}  // namespace thinbit::cuda
