// LayerNorm, a row to a block. The mean comes off before anything is squared, so a large one costs
// no precision. A thread keeps its first four values, which for most rows are all that it has.
#include "cuda/device/ragged_store.cuh"
#include "cuda/steps/layer_norm/layer_norm_params.h"
#include "cuda/steps/projection/projection_io.cuh"

namespace thinbit::cuda {

extern "C" __global__ void __launch_bounds__(kLayerNormThreads)
    layer_norm(const __grid_constant__ LayerNormParams p) {
  const std::ptrdiff_t row = blockIdx.x;
  const int first = static_cast<int>(4 * threadIdx.x);
  const auto load = [&](int at) {
    const float4 x = load_four<true>(p.input + row * p.input_pitch, at, p.size);
    return p.added != nullptr ? x + load_four<true>(p.added + row * p.added_pitch, at, p.size) : x;
  };
  pdl_launch_dependents();
  pdl_wait();
  const float4 kept = load(first);
  const auto for_each_four = [&](auto visit) {
    if (first < p.size) visit(first, kept);
    const int stride = static_cast<int>(4 * blockDim.x);
#pragma unroll 1
    for (int at = first + stride; at < p.size; at += stride) visit(at, load(at));
  };
  const auto row_sum = [&](auto term) {
    float sum = 0;
    for_each_four([&](int at, float4 x) { sum += term(at, x); });
    return across_block(sum, 0.0F, [](float a, float b) { return a + b; });
  };

  const float mean = row_sum([](int /*at*/, float4 x) { return (x.x + x.y) + (x.z + x.w); }) /
                     static_cast<float>(p.size);
  const auto centred = [&](int at, float4 x) {
    const auto inside = [&](int i) { return at + i < p.size ? mean : 0; };
    return x - float4{mean, inside(1), inside(2), inside(3)};
  };
  const float squares =
      row_sum([&](int at, float4 x) { return dot(centred(at, x), centred(at, x)); });
  const float factor = inverse_rms(squares, p.size, p.epsilon);
  for_each_four([&](int at, float4 x) {
    store_four(
        p.output + row * p.output_pitch, at, p.size,
        centred(at, x) * factor * load_as<float4>(p.weight + at) + load_as<float4>(p.bias + at));
  });
}

}  // namespace thinbit::cuda
