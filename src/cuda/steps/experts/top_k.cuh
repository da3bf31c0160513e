#pragma once

#include "cuda/device/ptx.cuh"
#include "cuda/steps/experts/routing.h"

namespace thinbit::cuda {

/// In lane j below RoutingRule::used, the expert with the j-th highest logit.
struct ChosenExpert {
  int expert;
  float weight;
};

/// One token's router logits, spread over a warp in twos.
template <int kLaneLogits>
struct LaneLogits {
  static constexpr int kCount = kLaneLogits;

  __device__ static int expert_of(int index) {
    return 64 * (index / 2) + 2 * lane_index() + index % 2;
  }

  /// Takes the highest key and removes it, `used` times. Called by a whole warp.
  [[nodiscard]] __device__ __forceinline__ ChosenExpert choose(const RoutingRule& rule) const {
    const int lane = lane_index();
    unsigned keys[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) keys[i] = expert_of(i) < rule.experts ? key_of(values[i]) : 0;
    int own_expert = 0;
    unsigned own_key = 0;
#pragma unroll 1
    for (int turn = 0; turn < rule.used; ++turn) {
      unsigned best = 0;
#pragma unroll
      for (const unsigned key : keys) best = max(best, key);
      int candidate = 0;
#pragma unroll
      for (int i = kCount - 1; i >= 0; --i) candidate = keys[i] == best ? expert_of(i) : candidate;
      const unsigned top = __reduce_max_sync(kAllLanes, best);
      const int expert = __reduce_min_sync(kAllLanes, best == top ? candidate : INT32_MAX);
#pragma unroll
      for (int i = 0; i < kCount; ++i) keys[i] = expert_of(i) == expert ? 0 : keys[i];
      own_expert = lane == turn ? expert : own_expert;
      own_key = lane == turn ? top : own_key;
    }

    const float highest = __shfl_sync(kAllLanes, logit_of(own_key), 0);
    const float weight = lane < rule.used ? __expf(logit_of(own_key) - highest) : 0;
    float sum = weight;
    if (!rule.normalized) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) sum += keys[i] != 0 ? __expf(values[i] - highest) : 0;
    }
    return {own_expert, __fdividef(weight, lane_sum(sum))};
  }

  float values[kCount];

 private:
  /// Keys order as logits do, and are never 0. A NaN ranks first, and so reaches every weight.
  __device__ static unsigned key_of(float logit) {
    const unsigned bits = __float_as_uint(__fadd_rn(logit, 0));  // which clears the sign of both
    return bits >> 31 != 0 ? ~bits : bits | 0x80000000U;         // -0 and NaN
  }
  __device__ static float logit_of(unsigned key) {
    return __uint_as_float(key >> 31 != 0 ? key & 0x7fffffffU : ~key);
  }
};

/// Chooses among the logits that `load` puts into LaneLogits of a size that suits the rule.
template <class Load>
__device__ __forceinline__ ChosenExpert choose_experts(const RoutingRule& rule, Load load) {
  const auto choose = [&](auto logits) THINBIT_INLINE {
    load(logits);
    return logits.choose(rule);
  };
  if (rule.experts <= 128) return choose(LaneLogits<4>());
  return rule.experts <= 256 ? choose(LaneLogits<8>()) : choose(LaneLogits<16>());
}

}  // namespace thinbit::cuda
