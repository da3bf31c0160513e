#pragma once

// For the few headers that both the host compiler and nvcc read.
#ifdef __CUDACC__
#define THINBIT_HOST_DEVICE __host__ __device__
#else
#define THINBIT_HOST_DEVICE
#endif

namespace thinbit {

template <class T>
THINBIT_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
THINBIT_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace thinbit
