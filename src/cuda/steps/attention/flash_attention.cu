// Causal flash attention for prefill, over the paged cache.
//
// A block serves a tile of (row, query head) pairs of one KV head, so that a page is read once for
// all the heads that share it. A row is a token of the batch, and a width the padded head size.
// kv_scatter.cu has already cached the batch's keys and values, and scaled the queries by log2(e)
// and the scores' scale.
#include "cuda/steps/attention/flash_mma.cuh"
#include "cuda/steps/attention/flash_wgmma.cuh"
#include "cuda/steps/attention/paged_queries.cuh"

namespace thinbit::cuda {

extern __shared__ __align__(1024) uint4 flash_memory[];

#define THINBIT_FLASH_KERNEL(name, width, quantized)                                        \
  extern "C" __global__ void __launch_bounds__(flash_threads(width), 2 / head_warps(width)) \
      name(const __grid_constant__ FlashAttentionParams p) {                                \
    attend_by_mma<PagedQueries, width, quantized>(p, flash_memory);                         \
  }
THINBIT_FLASH_KERNEL(flash_attention_quantized_64, 64, true)
THINBIT_FLASH_KERNEL(flash_attention_quantized_128, 128, true)
THINBIT_FLASH_KERNEL(flash_attention_quantized_256, 256, true)
THINBIT_FLASH_KERNEL(flash_attention_quantized_512, 512, true)
THINBIT_FLASH_KERNEL(flash_attention_512, 512, false)

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define THINBIT_HALF_FLASH_KERNEL(width)                                        \
  extern "C" __global__ void __launch_bounds__(kWgmmaFlashThreads, 1)           \
      flash_attention_##width(const __grid_constant__ FlashAttentionParams p) { \
    WgmmaAttention<PagedQueries, width>(p, flash_memory).run();                 \
  }
#else
#define THINBIT_HALF_FLASH_KERNEL(width) THINBIT_FLASH_KERNEL(flash_attention_##width, width, false)
#endif
THINBIT_HALF_FLASH_KERNEL(64)
THINBIT_HALF_FLASH_KERNEL(128)
THINBIT_HALF_FLASH_KERNEL(256)

}  // namespace thinbit::cuda
