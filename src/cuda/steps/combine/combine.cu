// A Combine step: an optional RMS norm, and then elementwise arithmetic, four values to a thread.
#include "cuda/steps/combine/combine_params.h"
#include "cuda/steps/projection/input/tile_writer.cuh"

namespace thinbit::cuda {
namespace {

/// Tiles this block's row for the next matmul. Called by whole warps, a lane with the four values
/// from `at` and the next norm's weights for them.
__device__ __forceinline__ void tile_output(const TileTarget& target, int at, float4 values,
                                            float4 weights) {
  // Eight lanes have a block of 32, which the first four gather.
  const auto gathered = [](float4 own) {
    return BlockValues{own, from_lane_xor({own, own}, 4).near};
  };
  const bool gathers = lane_index() % 8 < 4;
  const TileWriter writer(target, blockIdx.y);
  writer.write(at / kBlockColumns, gathers, gathered(values * weights));
  if (target.norm_weight == nullptr) return;
  const BlockValues plain = gathered(values);
  writer.store_squares(at / kBlockColumns, gathers, dot(plain, plain));
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kCombineThreads)
    combine(const __grid_constant__ CombineParams p) {
  const CombineRule& rule = p.rule;
  const int first = static_cast<int>(4 * (blockIdx.x * blockDim.x + threadIdx.x));
  const int stride = static_cast<int>(4 * gridDim.x * blockDim.x);
  const auto load = [&](const float* rows, std::ptrdiff_t pitch, int at, float absent) {
    if (rows == nullptr) return float4{absent, absent, absent, absent};
    return load_four<true>(rows + blockIdx.y * pitch, at, rule.size);
  };
  pdl_launch_dependents();
  float4 weights = load(rule.norm_weight, 0, first, 1);
  float4 next_weights = load(p.tiled_output.norm_weight, 0, first, 1);
  pdl_wait();
  float4 x = load(p.input, p.input_pitch, first, 0);
  float4 added = load(p.added, p.added_pitch, first, 0);
  float factor = 1;
  if (rule.norm_weight != nullptr) {
    float squares = dot(x, x);
#pragma unroll 1
    for (int at = first + stride; at < rule.size; at += stride) {
      const float4 more = load(p.input, p.input_pitch, at, 0);
      squares += dot(more, more);
    }
    squares = across_block(squares, 0.0F, [](float a, float b) { return a + b; });
    factor = inverse_rms(squares, rule.size, rule.epsilon);
  }

#pragma unroll 1
  for (int at = first; at < rule.size; at += stride) {
    if (at != first) {
      weights = load(rule.norm_weight, 0, at, 1);
      next_weights = load(p.tiled_output.norm_weight, 0, at, 1);
      x = load(p.input, p.input_pitch, at, 0);
      added = load(p.added, p.added_pitch, at, 0);
    }
    x = x * factor * weights;
    float* output = p.output + static_cast<std::ptrdiff_t>(blockIdx.y) * p.output_pitch + at;
    // The usual case has short code of its own, since fetching code is much of this kernel's time.
    if (rule.formula.soft_cap == 0 && p.gate == nullptr && at + 4 <= rule.size) {
      const CombineFormula uncapped{0, rule.formula.times, rule.formula.scale};
      const float4 y{uncapped(x.x, added.x), uncapped(x.y, added.y), uncapped(x.z, added.z),
                     uncapped(x.w, added.w)};
      *reinterpret_cast<float4*>(output) = y;
      if (p.tiled_output.tiles != nullptr) tile_output(p.tiled_output, at, y, next_weights);
      continue;
    }
    const float4 gates = load(p.gate, p.gate_pitch, at, 0);
    const auto store = [&](int i, float value, float other, float gate) {
      const float y = rule.formula(value, other);
      if (at + i < rule.size) output[i] = p.gate != nullptr ? gated(rule.activation, gate, y) : y;
    };
    store(0, x.x, added.x, gates.x);
    store(1, x.y, added.y, gates.y);
    store(2, x.z, added.z, gates.z);
    store(3, x.w, added.w, gates.w);
  }
}

}  // namespace thinbit::cuda
