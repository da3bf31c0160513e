#pragma once

#include "cuda/device/float_math.cuh"
#include "cuda/steps/attention/kv_cache.cuh"

namespace thinbit::cuda {

/// Norms and rotates one head with one warp, each lane holding whole pairs. Making it reads only
/// constants, so that can be done before the input exists.
template <int kWidth>
class HeadTransform {
 public:
  static constexpr int kLanePairs = kWidth / 64;

  /// `row` is the index in the batch of the row at `position`.
  __device__ HeadTransform(const AttentionStep& p, HeadRole role, int row, int position)
      : head_size_(p.head_size) {
    const bool rotates = role != HeadRole::kValue;
    const float* norm_weight = p.norm_weights[static_cast<int>(role)];
    normed_ = norm_weight != nullptr;
    epsilon_ = p.norm_epsilons[static_cast<int>(role)];
    turned_pairs_ = rotates ? p.rotated_pairs : 0;
    // Queries take the softmax's scale, and the change to base 2.
    const float scale = p.scale != 0 ? p.scale : rsqrtf(static_cast<float>(head_size_));
    scale_ = role == HeadRole::kQuery ? kLog2E * scale * p.temperature.factor(position) : 1;
#pragma unroll
    for (int i = 0; i < kLanePairs; ++i) {
      const int index = pair(i);
      const bool adjacent = p.adjacent_pairs || index >= p.rotated_pairs;
      const int2 at =
          adjacent ? int2{2 * index, 2 * index + 1} : int2{index, index + p.rotated_pairs};
      dimensions_[i] = at;
      norm_weights_[i] = normed_ && at.y < head_size_ ? float2{norm_weight[at.x], norm_weight[at.y]}
                                                      : float2{1, 1};
    }
    // These loads come apart from the branches below, so that all are on their way at once.
    const auto [time, down, across, later] =
        p.axes != nullptr ? load_as<int4>(p.places + row) : int4{};
    double frequencies[kLanePairs];
    int axes[kLanePairs];
#pragma unroll
    for (int i = 0; i < kLanePairs; ++i) {
      frequencies[i] = pair(i) < turned_pairs_ ? p.turns[pair(i)] : 0;
      axes[i] = pair(i) < turned_pairs_ && p.axes != nullptr ? p.axes[pair(i)] : 0;
    }
#pragma unroll
    for (int i = 0; i < kLanePairs; ++i) {
      turns_[i] = {1, 0};
      if (pair(i) < turned_pairs_) {
        const int lag = axes[i] == 0 ? time : (axes[i] == 1 ? down : across);
        // Whole turns come off in double, so that the angle is as exact at any position.
        const double turns = (position - lag) * frequencies[i];
        sincospif(2 * static_cast<float>(turns - rint(turns)), &turns_[i].y, &turns_[i].x);
        turns_[i] = {turns_[i].x * p.mscale, turns_[i].y * p.mscale};
      }
    }
  }

  /// The dimensions of the lane's pair `i`.
  [[nodiscard]] __device__ int2 dimensions(int i) const { return dimensions_[i]; }

  /// Transforms a head of this role. Calls store(dimension, value) for all kWidth
  /// dimensions, the padding as zeros.
  template <class Store>
  __device__ void apply(const float* head, Store store) const {
    float2 values[kLanePairs];
#pragma unroll
    for (int i = 0; i < kLanePairs; ++i) {
      const int2 at = dimensions(i);
      values[i] = at.y < head_size_ ? float2{head[at.x], head[at.y]} : float2{};
    }
    apply(values, store);
  }

  /// Transforms a head whose pairs the lane has loaded.
  template <class Store>
  __device__ void apply(const float2 (&values)[kLanePairs], Store store) const {
    float squares = 0;
#pragma unroll
    for (const float2& value : values) squares += value.x * value.x + value.y * value.y;
    float factor = scale_;
    if (normed_) factor *= inverse_rms(lane_sum(squares), head_size_, epsilon_);
#pragma unroll
    for (int i = 0; i < kLanePairs; ++i) {
      const float x = values[i].x * norm_weights_[i].x * factor;
      const float y = values[i].y * norm_weights_[i].y * factor;
      const auto [cosine, sine] = turns_[i];
      const int2 at = dimensions(i);
      const bool turned = pair(i) < turned_pairs_;
      store(at.x, turned ? x * cosine - y * sine : x);
      store(at.y, turned ? x * sine + y * cosine : y);
    }
  }

  /// Transforms a head into kWidth floats of shared memory, for the whole warp to read. That may be
  /// where the head is.
  __device__ void stage(const float* head, float* staged) const {
    __syncwarp();
    apply(head, [&](int dimension, float x) { staged[dimension] = x; });
    __syncwarp();
  }

 private:
  [[nodiscard]] __device__ int pair(int i) const { return lane_ + 32 * i; }

  int lane_ = lane_index();
  int head_size_;
  int2 dimensions_[kLanePairs];
  float2 norm_weights_[kLanePairs];
  float2 turns_[kLanePairs];  // (cosine, sine)
  float scale_;
  float epsilon_;
  int turned_pairs_;
  bool normed_;
};

}  // namespace thinbit::cuda
