// The kinds of a Pool step.
#include <cstddef>

#include "cuda/device/ptx.cuh"
#include "cuda/steps/pool/pool_params.h"

namespace thinbit::cuda {
namespace {

/// Calls reduce(value_of_row, rows, output) for this thread's column of its group.
template <class Reduce>
__device__ void pool(const PoolParams& p, Reduce reduce) {
  const int group = static_cast<int>(blockIdx.x);
  const int column = static_cast<int>(blockIdx.y * kPoolThreads + threadIdx.x);
  pdl_launch_dependents();
  const RowRun run = p.group == 0 ? p.runs[group] : RowRun{group * p.group, p.group};
  pdl_wait();
  if (column >= p.size) return;
  const auto value_of = [&](int row) {
    return p.input[std::ptrdiff_t{run.first + row} * p.input_pitch + column];
  };
  reduce(value_of, run.count, p.output + std::ptrdiff_t{group} * p.output_pitch + column);
}

}  // namespace

extern "C" __global__ void pool_mean(const __grid_constant__ PoolParams p) {
  pool(p, [](auto value_of, int rows, float* output) {
    float sum = 0;
#pragma unroll 8
    for (int row = 0; row < rows; ++row) sum += value_of(row);
    *output = sum / static_cast<float>(rows);
  });
}

extern "C" __global__ void pool_first(const __grid_constant__ PoolParams p) {
  pool(p, [](auto value_of, int /*rows*/, float* output) { *output = value_of(0); });
}

extern "C" __global__ void pool_last(const __grid_constant__ PoolParams p) {
  pool(p, [](auto value_of, int rows, float* output) { *output = value_of(rows - 1); });
}

extern "C" __global__ void pool_concatenate(const __grid_constant__ PoolParams p) {
  pool(p, [&](auto value_of, int rows, float* output) {
    for (int row = 0; row < rows; ++row) output[row * p.size] = value_of(row);
  });
}

}  // namespace thinbit::cuda
