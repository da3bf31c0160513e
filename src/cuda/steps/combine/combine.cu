// A Combine step: an optional RMS norm, and then elementwise arithmetic.
#include "cuda/steps/combine/combine_params.h"
#include "cuda/steps/projection/input/tile_writer.cuh"

namespace thinbit::cuda {
namespace {

__device__ __forceinline__ float4 uncapped(const CombineRule& rule, float4 x, float4 added) {
  const CombineFormula formula{0, rule.formula.times, rule.formula.scale};
  return {formula(x.x, added.x), formula(x.y, added.y), formula(x.z, added.z),
          formula(x.w, added.w)};
}

}  // namespace

/// Four values to a thread.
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
      x = load(p.input, p.input_pitch, at, 0);
      added = load(p.added, p.added_pitch, at, 0);
    }
    x = x * factor * weights;
    float* output = p.output + static_cast<std::ptrdiff_t>(blockIdx.y) * p.output_pitch + at;
    // The usual case has short code of its own, since fetching code is much of this kernel's time.
    if (rule.formula.soft_cap == 0 && p.gate == nullptr && at + 4 <= rule.size) {
      *reinterpret_cast<float4*>(output) = uncapped(rule, x, added);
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

/// A norm with no cap or gate that also tiles its output, eight values to a thread.
extern "C" __global__ void __launch_bounds__(kCombineThreads)
    combine_and_tile(const __grid_constant__ CombineParams p) {
  const CombineRule& rule = p.rule;
  const std::ptrdiff_t row = blockIdx.y;
  const int block = static_cast<int>(threadIdx.x / 4);
  const auto load = [&](const float* rows, int pitch) {
    return rows != nullptr ? load_block<false>(rows + row * pitch, block, rule.size)
                           : BlockValues{};
  };
  pdl_launch_dependents();
  const BlockValues weights = load(rule.norm_weight, 0);
  const BlockValues next_weights = load(p.tiled_output.norm_weight, 0);
  pdl_wait();
  const BlockValues x = load(p.input, p.input_pitch);
  const BlockValues added = load(p.added, p.added_pitch);
  const float squares = across_block(dot(x, x), 0.0F, [](float a, float b) { return a + b; });
  const BlockValues normed = x * inverse_rms(squares, rule.size, rule.epsilon) * weights;
  const BlockValues y{uncapped(rule, normed.near, added.near),
                      uncapped(rule, normed.far, added.far)};
  store_block(p.output + row * p.output_pitch, block, rule.size, y);

  const TileWriter writer(p.tiled_output, blockIdx.y);
  const bool exists = block < rule.size / kBlockColumns;
  const bool next_norms = p.tiled_output.norm_weight != nullptr;
  writer.write(block, exists, next_norms ? y * next_weights : y);
  if (next_norms) writer.store_squares(block, exists, dot(y, y));
}

}  // namespace thinbit::cuda
