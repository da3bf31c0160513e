// Flash attention without a causal mask or a cache, over the heads that stage_heads.cu has left.
#include "cuda/steps/attention/flash_kernels.cuh"
#include "cuda/steps/full_attention/packed_queries.cuh"

namespace thinbit::cuda {

THINBIT_FASTEST_FLASH_KERNEL(full_attention_32, PackedQueries, 32)
THINBIT_FASTEST_FLASH_KERNEL(full_attention_64, PackedQueries, 64)
THINBIT_FASTEST_FLASH_KERNEL(full_attention_80, PackedQueries, 80)
THINBIT_FASTEST_FLASH_KERNEL(full_attention_128, PackedQueries, 128)
THINBIT_FASTEST_FLASH_KERNEL(full_attention_256, PackedQueries, 256)
THINBIT_MMA_FLASH_KERNEL(full_attention_512, PackedQueries, 512, false)

}  // namespace thinbit::cuda
