#pragma once

#include <cstddef>

#include "cuda/kernels/delta_net_params.h"
#include "cuda/kernels/float_math.cuh"
#include "cuda/kernels/tile_format.h"

namespace thinbit::cuda {

/// The value head that a block serves: where its data lies, and the ends of its computation.
/// Making it reads only constants.
template <int kSize>
class DeltaHead {
  static constexpr int kTeamLanes = kSize / 4;

 public:
  __device__ DeltaHead(const DeltaNetStep& step, int sequence)
      : step_(step),
        facts_(step.heads[blockIdx.x]),
        gain_(load_as<float4>(step.output_gain + first_of_four())),
        state_(step.states + (static_cast<std::size_t>(sequence) * gridDim.x + blockIdx.x) *
                                 delta_state_floats(kSize)) {}

  __device__ static int team() { return static_cast<int>(threadIdx.x / kTeamLanes); }
  __device__ static int first_of_four() { return static_cast<int>(4 * (threadIdx.x % kTeamLanes)); }
  __device__ static float team_sum(float x) { return lane_sum<1, kTeamLanes>(x); }

  [[nodiscard]] __device__ float* matrix(int key_index) const { return state_ + key_index * kSize; }

  // A head's channels count through its query, key and value.

  [[nodiscard]] __device__ float* history(int oldest_first, int channel) const {
    return matrix(kSize + 3 * oldest_first) + channel;
  }
  [[nodiscard]] __device__ const float* tap(int index, int channel) const {
    return step_.taps + (blockIdx.x * kDeltaTaps + index) * 3 * kSize + channel;
  }
  [[nodiscard]] __device__ const float* input(int row, int channel) const {
    const int key_or_value = channel < 2 * kSize ? facts_.channels[1] : facts_.channels[2];
    return input_row(row) + (channel < kSize ? facts_.channels[0] : key_or_value) + channel % kSize;
  }

  [[nodiscard]] __device__ float4 z(int row) const {
    return load_as<float4>(input_row(row) + step_.first_z + blockIdx.x * kSize + first_of_four());
  }
  [[nodiscard]] __device__ float2 alpha_and_beta(int row) const {
    const float* alpha = input_row(row) + step_.first_z + gridDim.x * kSize + blockIdx.x;
    return {alpha[0], alpha[gridDim.x]};
  }

  /// To base 2.
  [[nodiscard]] __device__ float log_decay(float alpha) const {
    const float x = alpha + facts_.alpha_bias;
    return kLog2E * facts_.decay_rate * (x > 20 ? x : log1pf(__expf(x)));
  }

  /// What takes a team's query or key to length 1. Called by whole warps.
  [[nodiscard]] __device__ float inverse_length(float4 four) const {
    return rsqrtf(team_sum(dot(four, four)) + step_.l2_epsilon);
  }

  /// Scales, norms and gates a team's S^T q. Called by whole warps.
  [[nodiscard]] __device__ float4 finish(float4 recalled, float4 z) const {
    const float4 scaled = recalled * rsqrtf(kSize);
    const float factor = rsqrtf(team_sum(dot(scaled, scaled)) / kSize + step_.output_epsilon);
    return scaled * factor * gain_ * silu(z);
  }
  [[nodiscard]] __device__ float4& output(int row) const {
    return *reinterpret_cast<float4*>(step_.output +
                                      static_cast<std::ptrdiff_t>(row) * step_.output_pitch +
                                      facts_.first_output + first_of_four());
  }

 private:
  [[nodiscard]] __device__ const float* input_row(int row) const {
    return step_.input + static_cast<std::ptrdiff_t>(row) * step_.input_pitch;
  }

  const DeltaNetStep& step_;
  DeltaHeadFacts facts_;
  float4 gain_;
  float* state_;
};

}  // namespace thinbit::cuda
