// Flash attention without a causal mask or a cache, over the heads that stage_heads.cu has left.
#include "cuda/steps/attention/flash_mma.cuh"
#include "cuda/steps/attention/flash_wgmma.cuh"
#include "cuda/steps/full_attention/packed_queries.cuh"

namespace thinbit::cuda {

extern __shared__ __align__(1024) uint4 flash_memory[];

#define THINBIT_MMA_KERNEL(width)                                                           \
  extern "C" __global__ void __launch_bounds__(flash_threads(width), 2 / head_warps(width)) \
      full_attention_##width(const __grid_constant__ FullAttentionParams p) {               \
    attend_by_mma<PackedQueries, width, /*kQuantized=*/false>(p, flash_memory);             \
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define THINBIT_FASTEST_KERNEL(width)                                         \
  extern "C" __global__ void __launch_bounds__(kWgmmaFlashThreads, 1)         \
      full_attention_##width(const __grid_constant__ FullAttentionParams p) { \
    WgmmaAttention<PackedQueries, width>(p, flash_memory).run();              \
  }
#else
#define THINBIT_FASTEST_KERNEL THINBIT_MMA_KERNEL
#endif
THINBIT_FASTEST_KERNEL(32)
THINBIT_FASTEST_KERNEL(64)
THINBIT_FASTEST_KERNEL(80)
THINBIT_FASTEST_KERNEL(128)
THINBIT_FASTEST_KERNEL(256)
THINBIT_MMA_KERNEL(512)

}  // namespace thinbit::cuda
