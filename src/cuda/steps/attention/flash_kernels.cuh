#pragma once

#include "cuda/steps/attention/flash_mma.cuh"
#include "cuda/steps/attention/flash_wgmma.cuh"

// Defines flash attention's kernels, for a class of Queries and its Params.
namespace thinbit::cuda {

extern __shared__ __align__(1024) uint4 flash_memory[];

}  // namespace thinbit::cuda

#define THINBIT_MMA_FLASH_KERNEL(name, Queries, width, quantized)                           \
  extern "C" __global__ void __launch_bounds__(flash_threads(width), 2 / head_warps(width)) \
      name(const __grid_constant__ Queries<1>::Params p) {                                  \
    attend_by_mma<Queries, width, quantized>(p, flash_memory);                              \
  }

/// For fp16 heads of up to 256.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define THINBIT_FASTEST_FLASH_KERNEL(name, Queries, width)            \
  extern "C" __global__ void __launch_bounds__(kWgmmaFlashThreads, 1) \
      name(const __grid_constant__ Queries<1>::Params p) {            \
    WgmmaAttention<Queries, width>(p, flash_memory).run();            \
  }
#else
#define THINBIT_FASTEST_FLASH_KERNEL(name, Queries, width) \
  THINBIT_MMA_FLASH_KERNEL(name, Queries, width, false)
#endif
