#pragma once

#include "cuda/kernels/float_math.cuh"
#include "cuda/kernels/kv_cache.cuh"

namespace thinbit::cuda {

/// Norms and rotates one head with one warp, each lane holding whole pairs. Making it reads only
/// constants, so that can be done before the input exists.
template <int kWidth>
class HeadTransform {
  static constexpr int kLanePairs = kWidth / 64;

 public:
  __device__ HeadTransform(const AttentionStep& p, HeadRole role, int position) : p_(p) {
    const bool rotates = role != HeadRole::kValue;
    const HeadNorm norm = role == HeadRole::kQuery ? p.query_norm : p.key_norm;
    normed_ = rotates && norm.gain != nullptr;
    epsilon_ = norm.epsilon;
    turned_pairs_ = rotates ? p.rotated_pairs : 0;
    // Queries take the softmax's scale, and the change to base 2.
    const float scale =
        role == HeadRole::kQuery ? kLog2E * rsqrtf(static_cast<float>(p.head_size)) : 1;
#pragma unroll
    for (int i = 0; i < kLanePairs; ++i) {
      const int2 at = dimensions(i);
      gains_[i] = {scale, scale};
      if (normed_ && at.y < p.head_size)
        gains_[i] = {scale * norm.gain[at.x], scale * norm.gain[at.y]};
      turns_[i] = {1, 0};
      if (pair(i) < turned_pairs_) {
        // Whole turns come off in double, so that the angle is as exact at any position.
        const double turns = position * p.turns[pair(i)];
        sincospif(2 * static_cast<float>(turns - rint(turns)), &turns_[i].y, &turns_[i].x);
        turns_[i] = {turns_[i].x * p.magnitude, turns_[i].y * p.magnitude};
      }
    }
  }

  /// Transforms a head of this role. Calls store(dimension, value) for all kWidth
  /// dimensions, the padding as zeros.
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
      const bool turned = pair(i) < turned_pairs_;
      store(at.x, turned ? x * cosine - y * sine : x);
      store(at.y, turned ? x * sine + y * cosine : y);
    }
  }

  /// The same into kWidth floats of shared memory, for the whole warp to read. That may be where
  /// the head is.
  __device__ void stage(const float* head, float* staged) const {
    __syncwarp();
    apply(head, [&](int dimension, float x) { staged[dimension] = x; });
    __syncwarp();
  }

 private:
  __device__ static int pair(int i) { return lane_index() + 32 * i; }

  [[nodiscard]] __device__ int2 dimensions(int i) const {
    const int index = pair(i);
    if (p_.adjacent_pairs || index >= p_.rotated_pairs) return {2 * index, 2 * index + 1};
    return {index, index + p_.rotated_pairs};
  }

  const AttentionStep& p_;
  float2 gains_[kLanePairs];
  float2 turns_[kLanePairs];  // (cosine, sine)
  float epsilon_;
  int turned_pairs_;
  bool normed_;
};

}  // namespace thinbit::cuda
