#pragma once

namespace thinbit::cuda {

/// Stores four values from `at` on, or as many of them as lie before `size`.
__device__ __forceinline__ void store_four(float* row, int at, int size, float4 values) {
  if (at + 4 <= size) {
    *reinterpret_cast<float4*>(row + at) = values;
    return;
  }
  if (at < size) row[at] = values.x;
  if (at + 1 < size) row[at + 1] = values.y;
  if (at + 2 < size) row[at + 2] = values.z;
}

}  // namespace thinbit::cuda
