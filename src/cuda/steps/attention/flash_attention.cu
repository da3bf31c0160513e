// Causal flash attention for prefill, over the paged cache.
//
// A block serves a tile of (row, query head) pairs of one KV head, so that a page is read once for
// all the heads that share it. A row is a token of the batch, and a width the padded head size.
// kv_scatter.cu has already cached the batch's keys and values, and scaled the queries by log2(e)
// and the scores' scale.
#include "cuda/steps/attention/flash_kernels.cuh"
#include "cuda/steps/attention/paged_queries.cuh"

namespace thinbit::cuda {

THINBIT_FASTEST_FLASH_KERNEL(flash_attention_64, PagedQueries, 64)
THINBIT_FASTEST_FLASH_KERNEL(flash_attention_128, PagedQueries, 128)
THINBIT_FASTEST_FLASH_KERNEL(flash_attention_256, PagedQueries, 256)
THINBIT_MMA_FLASH_KERNEL(flash_attention_512, PagedQueries, 512, false)
THINBIT_MMA_FLASH_KERNEL(flash_attention_quantized_64, PagedQueries, 64, true)
THINBIT_MMA_FLASH_KERNEL(flash_attention_quantized_128, PagedQueries, 128, true)
THINBIT_MMA_FLASH_KERNEL(flash_attention_quantized_256, PagedQueries, 256, true)
THINBIT_MMA_FLASH_KERNEL(flash_attention_quantized_512, PagedQueries, 512, true)

}  // namespace thinbit::cuda
