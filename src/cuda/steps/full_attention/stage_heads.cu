// Norms and rotates an encoder's heads, and leaves them in fp16 for flash attention. A block takes
// a row. A thread keeps its two dimensions from head to head, so all that is done to one of them
// comes down to two factors: for the value itself, and for its partner in RoPE.
#include "cuda/device/float_math.cuh"
#include "cuda/steps/full_attention/full_attention_params.h"

namespace thinbit::cuda {
namespace {

__device__ const float* head_of(const StageHeadsParams& p, int role, int head) {
  const HeadSource& source = p.sources[role];
  return source.values + static_cast<std::ptrdiff_t>(blockIdx.x) * source.pitch +
         head * p.head_size;
}

/// Finds 1 / rms of each head that has a norm, a head to a warp. Called by the whole block.
__device__ void find_norm_factors(const StageHeadsParams& p, float* factors) {
  const int heads = p.staged.heads;
  for (int role = 0; role < kHeadRoles; ++role) {
    if (p.sources[role].norm_weight == nullptr) continue;
    for (int head = warp_index(); head < heads; head += static_cast<int>(blockDim.x / kWarpLanes)) {
      const float* values = head_of(p, role, head);
      float squares = 0;
      for (int i = lane_index(); i < p.head_size; i += kWarpLanes) squares += values[i] * values[i];
      const float factor = inverse_rms(lane_sum(squares), p.head_size, p.sources[role].epsilon);
      if (lane_index() == 0) factors[role * heads + head] = factor;
    }
  }
  __syncthreads();
}

/// One dimension of the heads of every role.
class Dimension {
 public:
  __device__ Dimension(const StageHeadsParams& p, int index) : own_(index), partner_(index) {
    float2 turn{1, 0};
    if (p.turns != nullptr) {
      const int halves = index / p.rope_pairs;
      const int pair = halves / 2 * p.rope_pairs + index % p.rope_pairs;
      turn = load_as<float2>(p.turns + static_cast<std::ptrdiff_t>(blockIdx.x) * p.turns_pitch +
                             2 * pair);
      partner_ += halves % 2 == 0 ? p.rope_pairs : -p.rope_pairs;
      if (halves % 2 == 0) turn.y = -turn.y;
    }
#pragma unroll
    for (int role = 0; role < kHeadRoles; ++role) {
      // Queries take the softmax's scale, and the change to base 2.
      const float scale = HeadRole(role) == HeadRole::kQuery ? kLog2E * p.scale : 1;
      float2& factors = factors_[role];
      factors = turns(role) ? float2{scale * turn.x, scale * turn.y} : float2{1, 0};
      if (const float* weight = p.sources[role].norm_weight; weight != nullptr)
        factors = {factors.x * weight[own_], factors.y * weight[partner_]};
    }
  }

  [[nodiscard]] __device__ float of(const float* head, int role) const {
    const float own = factors_[role].x * head[own_];
    return turns(role) ? fmaf(factors_[role].y, head[partner_], own) : own;
  }

 private:
  __device__ static constexpr bool turns(int role) { return HeadRole(role) != HeadRole::kValue; }

  int own_;
  int partner_;
  float2 factors_[kHeadRoles];
};

}  // namespace

extern "C" __global__ void stage_heads(const __grid_constant__ StageHeadsParams p) {
  extern __shared__ float norm_factors[];
  const int heads = p.staged.heads;
  const int head_threads = p.width / 2;
  const int first = 2 * static_cast<int>(threadIdx.x % head_threads);
  const int stride = static_cast<int>(blockDim.x) / head_threads;
  const int first_head = static_cast<int>(threadIdx.x) / head_threads;
  const int row = static_cast<int>(blockIdx.x);
  const auto store = [&](int head, const unsigned (&pairs)[kHeadRoles]) {
#pragma unroll
    for (int role = 0; role < kHeadRoles; ++role) {
      std::uint16_t* piece = p.staged.at(HeadRole(role), head, row, first / 8, p.width);
      *reinterpret_cast<unsigned*>(piece + first % 8) = pairs[role];
    }
  };
  pdl_launch_dependents();
  pdl_wait();
  if (row < p.staged.rows) find_norm_factors(p, norm_factors);
  if (row >= p.staged.rows || first >= p.head_size) {
    for (int head = first_head; head < heads; head += stride) store(head, {});
    return;
  }
  const Dimension low(p, first);
  const Dimension high(p, first + 1);
#pragma unroll 2
  for (int head = first_head; head < heads; head += stride) {
    unsigned pairs[kHeadRoles];
#pragma unroll
    for (int role = 0; role < kHeadRoles; ++role) {
      const float* values = head_of(p, role, head);
      const float factor =
          p.sources[role].norm_weight != nullptr ? norm_factors[role * heads + head] : 1;
      pairs[role] = pack_halves(factor * low.of(values, role), factor * high.of(values, role));
    }
    store(head, pairs);
  }
}

}  // namespace thinbit::cuda
