#pragma once

#include "cuda/kernels/attention_params.h"
#include "cuda/kernels/ptx.cuh"

namespace thinbit::cuda {

/// Norms and rotates one head with one warp, each lane holding whole pairs. Making it reads only
/// constants, so that can be done before the input exists.
template <int kWidth>
class HeadTransform {
  static constexpr int kLanePairs = kWidth / 64;

 public:
  enum class Role : std::uint8_t { kQuery, kKey, kValue };

  __device__ HeadTransform(const AttentionParams& p, Role role, int position) : p_(p) {
    const bool rotates = role != Role::kValue;
    const HeadNorm norm = role == Role::kQuery ? p.query_norm : p.key_norm;
    normed_ = rotates && norm.gain != nullptr;
    epsilon_ = norm.epsilon;
    // Queries take the softmax's scale, and the change to base 2.
    const float scale =
        role == Role::kQuery ? 1.44269504F * rsqrtf(static_cast<float>(p.head_size)) : 1;
#pragma unroll
    for (int i = 0; i < kLanePairs; ++i) {
      const int2 at = dimensions(i);
      gains_[i] = {scale, scale};
      if (normed_ && at.y < p.head_size) gains_[i] = {scale * norm.gain[at.x], scale * norm.gain[at.y]};
      turns_[i] = {1, 0};
      if (rotates && pair(i) < p.rotated_pairs) {
        // Whole turns come off in double, so that the angle is as exact at any position.
        const double turns = position * p.turns[pair(i)];
        sincospif(2 * static_cast<float>(turns - rint(turns)), &turns_[i].y, &turns_[i].x);
        turns_[i] = {turns_[i].x * p.magnitude, turns_[i].y * p.magnitude};
      }
    }
  }

  /// Calls store(dimension, value) for all kWidth dimensions, the padding as zeros.
  template <class Store>
  __device__ void apply(const float* head, Store store) const {
    float2 values[kLanePairs];
    float squares = 0;
#pragma unroll
    for (int i = 0; i < kLanePairs; ++i) {
      const int2 at = dimensions(i);
      values[i] = at.y < p_.head_size ? float2{head[at.x], head[at.y]} : float2{};
      squares += values[i].x * values[i].x + values[i].y * values[i].y;
    }
    float factor = 1;
    if (normed_) {
      factor = rsqrtf(__fdividef(lane_sum(squares), static_cast<float>(p_.head_size)) + epsilon_);
    }
#pragma unroll
    for (int i = 0; i < kLanePairs; ++i) {
      const float x = values[i].x * gains_[i].x * factor;
      const float y = values[i].y * gains_[i].y * factor;
      const auto [cosine, sine] = turns_[i];
      const int2 at = dimensions(i);
      store(at.x, __float2half_rn(x * cosine - y * sine));
      store(at.y, __float2half_rn(x * sine + y * cosine));
    }
  }

 private:
  __device__ static int pair(int i) { return lane_index() + 32 * i; }

  [[nodiscard]] __device__ int2 dimensions(int i) const {
    const int index = pair(i);
    if (p_.adjacent_pairs || index >= p_.rotated_pairs) return {2 * index, 2 * index + 1};
    return {index, index + p_.rotated_pairs};
  }

  const AttentionParams& p_;
  float2 gains_[kLanePairs];
  float2 turns_[kLanePairs];  // (cosine, sine)
  float epsilon_;
  bool normed_;
};

}  // namespace thinbit::cuda
