// The functions of an Elementwise step.
#include "cuda/device/ragged_store.cuh"
#include "cuda/steps/elementwise/elementwise_params.h"
#include "cuda/steps/projection/projection_io.cuh"

namespace thinbit::cuda {
namespace {

/// function(value, column) gives an output.
template <class Function>
__device__ void apply(const ElementwiseParams& p, Function function) {
  const std::ptrdiff_t row = blockIdx.x;
  const int at = static_cast<int>(4 * (blockIdx.y * blockDim.x + threadIdx.x));
  pdl_launch_dependents();
  pdl_wait();
  if (at >= p.size) return;
  const auto [x, y, z, w] = load_four<true>(p.input + row * p.input_pitch, at, p.size);
  store_four(p.output + row * p.output_pitch, at, p.size,
             {function(x, at), function(y, at + 1), function(z, at + 2), function(w, at + 3)});
}

}  // namespace

#define THINBIT_ELEMENTWISE_KERNEL(name, formula)                                              \
  extern "C" __global__ void elementwise_##name(const __grid_constant__ ElementwiseParams p) { \
    apply(p, [&](float x, [[maybe_unused]] int column) { return formula; });                   \
  }
THINBIT_ELEMENTWISE_KERNEL(gelu, x / 2 * (1 + erff(0.70710678F * x)))
THINBIT_ELEMENTWISE_KERNEL(gelu_tanh, gated(Activation::kGeluTanh, x, 1))
THINBIT_ELEMENTWISE_KERNEL(tanh, tanhf(x))
// The comparisons keep a NaN, as fminf would not.
THINBIT_ELEMENTWISE_KERNEL(clamp, x < p.least ? p.least : (x > p.most ? p.most : x))
THINBIT_ELEMENTWISE_KERNEL(affine, (x - p.shift[column]) * p.scale[column])

}  // namespace thinbit::cuda
