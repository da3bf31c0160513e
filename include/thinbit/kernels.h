/* thinbit's GPU kernels, on your memory, context and stream. See docs/kernel-api.md.

   A function that takes a stream only launches kernels: it neither waits nor allocates, and may be
   captured in a graph. Any threads may use a handle at once, and handles may be freed in any order.
   No call changes the thread's current context. A struct that starts with `size` may grow: set that
   to its sizeof, and leave zero what you have no opinion on. */
#ifndef THINBIT_KERNELS_H
#define THINBIT_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#include "thinbit/status.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Cards ----------------------------------------------------------------------------------- */

typedef struct CUctx_st* thinbit_cuda_context;   /* a CUcontext */
typedef struct CUstream_st* thinbit_cuda_stream; /* a CUstream or cudaStream_t */

/* The kernels, loaded into one context. */
typedef struct thinbit_gpu thinbit_gpu;

typedef struct thinbit_gpu_options {
  size_t size;
  int64_t device;               /* whose primary context is used, as the CUDA runtime does */
  thinbit_cuda_context context; /* or your own, which must outlive all that is made with it */
} thinbit_gpu_options;

/* Null options stand for device 0. */
THINBIT_API thinbit_status thinbit_gpu_open(const thinbit_gpu_options* options, thinbit_gpu** gpu);

/* Like the other functions that free, it ignores null. */
THINBIT_API void thinbit_gpu_free(thinbit_gpu* gpu);

/* Waits for a stream, for programs that do not link CUDA themselves. */
THINBIT_API thinbit_status thinbit_gpu_synchronize(const thinbit_gpu* gpu,
                                                   thinbit_cuda_stream stream);

/* ---- Tensors --------------------------------------------------------------------------------- */

typedef enum thinbit_dtype {
  THINBIT_F32 = 1,
  THINBIT_F16 = 2,
  THINBIT_BF16 = 3,
  THINBIT_I32 = 4,
  THINBIT_Q8_1 = 5,     /* ggml's blocks of 32 values in 36 bytes */
  THINBIT_Q8_1_MMQ = 6, /* its blocks of 128 values in 144 bytes, with the DS4 header */
  THINBIT_DTYPE_MAX = 0x7fffffff
} thinbit_dtype;

#define THINBIT_MAX_RANK 5

/* A view of memory that the card can reach. The last dimension is the innermost. */
typedef struct thinbit_tensor {
  void* data;
  thinbit_dtype dtype;
  int32_t rank;           /* 1 to THINBIT_MAX_RANK */
  const int64_t* shape;   /* in values, also for Q8_1 */
  const int64_t* strides; /* in values; null for a contiguous tensor, and for Q8_1 */
} thinbit_tensor;

/* ---- Weights --------------------------------------------------------------------------------- */

/* A matrix and its bias on a card, in the kernels' own order. It never changes. */
typedef struct thinbit_weight thinbit_weight;

typedef struct thinbit_weight_source {
  size_t size;
  const char* type; /* a GGUF tensor type, such as "q4_k" */
  int64_t rows;     /* outputs */
  int64_t columns;  /* inputs: whole blocks of the type, and a multiple of 4 */
  /* On the host, row after row, and one of the two: blocks as a GGUF file holds them, or floats to
     be rounded to the type. */
  const void* blocks;
  size_t block_bytes;
  const float* values;
  const float* bias; /* on the host, one for each row; null for none */
  /* Device memory to hold the weight, aligned to 256 bytes, and used by nothing else from now until
     the weight is freed. If it is null, the weight allocates its own. */
  void* memory;
  size_t memory_bytes;
} thinbit_weight_source;

/* What a matrix takes as blocks, and on a card. Either result may be null. Needs no card. */
THINBIT_API thinbit_status thinbit_weight_bytes(const char* type, int64_t rows, int64_t columns,
                                                size_t* block_bytes, size_t* memory_bytes);

/* Rounds floats to blocks, on the host. Needs no card. */
THINBIT_API thinbit_status thinbit_weight_encode(const char* type, int64_t rows, int64_t columns,
                                                 const float* values, void* blocks,
                                                 size_t block_bytes);

/* Returns once the weight is on the card, and the kernels that it needs are loaded. */
THINBIT_API thinbit_status thinbit_weight_pack(const thinbit_gpu* gpu,
                                               const thinbit_weight_source* source,
                                               thinbit_weight** weight);

/* Its products must have finished, and graphs that hold them must not run again. */
THINBIT_API void thinbit_weight_free(thinbit_weight* weight);

/* ---- Products -------------------------------------------------------------------------------- */

/* The scratch memory that is enough for up to `tokens` tokens. */
THINBIT_API thinbit_status thinbit_matmul_scratch_bytes(const thinbit_weight* weight,
                                                        int64_t tokens, size_t* bytes);

/* output[..., rows] = input[..., columns] * weight^T + bias

   The input is floats of any type, or Q8_1; the output is floats of any type, apart from it. In
   both, a token is contiguous and tokens are evenly spaced. Each token of the input starts at a
   multiple of four values. `scratch` is device memory, aligned to 16 bytes, that may hold anything.
   Calls on one stream can share it; calls that may run at once cannot. */
THINBIT_API thinbit_status thinbit_matmul(const thinbit_weight* weight, const thinbit_tensor* input,
                                          const thinbit_tensor* output, void* scratch,
                                          size_t scratch_bytes, thinbit_cuda_stream stream);

/* The same for one token in host memory. Returns once the output is there. */
THINBIT_API thinbit_status thinbit_gemv_host(const thinbit_weight* weight, const float* input,
                                             size_t columns, float* output, size_t rows);

/* ---- Q8_1 ------------------------------------------------------------------------------------ */

/* The size of the blocks for a tensor of this shape. Needs no card, and no data. */
THINBIT_API thinbit_status thinbit_q8_1_bytes(const thinbit_tensor* input, thinbit_dtype form,
                                              size_t* bytes);

/* Quantises floats of any type, with any strides, along their last dimension, which is padded with
   zeros to a multiple of 512. `form` is THINBIT_Q8_1 or THINBIT_Q8_1_MMQ. A block's sum is of the
   values before rounding. It is fp16 and can overflow, so thinbit_matmul never reads it. */
THINBIT_API thinbit_status thinbit_quantize_q8_1(const thinbit_gpu* gpu,
                                                 const thinbit_tensor* input, thinbit_dtype form,
                                                 void* blocks, size_t bytes,
                                                 thinbit_cuda_stream stream);

/* ---- KV scatter ------------------------------------------------------------------------------ */

/* Kernels that store keys or values, made for one head size and one pair of float types. */
typedef struct thinbit_scatter thinbit_scatter;

typedef struct thinbit_scatter_arguments {
  size_t size;
  /* Heads are contiguous, and all other strides are free. */
  const thinbit_tensor* source; /* [head][token][dimension] */
  const thinbit_tensor* cache;  /* [head][position][dimension], after [page] if there is a table */
  const thinbit_tensor* page_table; /* I32 [entry], contiguous; null for a cache without pages */
  /* The first token goes to `position`, plus whatever `device_position` holds when the kernel runs,
     unless that is null. */
  int64_t position;
  const int32_t* device_position;
  /* In device or pinned memory, and needed with a page table or a device position. A token whose
     position or page is out of range is not written, and sets this to 1. Nothing clears it.
     Without a device position, the call is refused unless all positions are in range. */
  int32_t* fault;
} thinbit_scatter_arguments;

/* Builds the kernels, and has the driver compile them. */
THINBIT_API thinbit_status thinbit_scatter_create(const thinbit_gpu* gpu, int64_t head_size,
                                                  thinbit_dtype source, thinbit_dtype cache,
                                                  thinbit_scatter** scatter);

THINBIT_API void thinbit_scatter_free(thinbit_scatter* scatter);

THINBIT_API thinbit_status thinbit_scatter_kv(const thinbit_scatter* scatter,
                                              const thinbit_scatter_arguments* arguments,
                                              thinbit_cuda_stream stream);

/* ---- Paged decode attention ------------------------------------------------------------------ */

#define THINBIT_PAGE_POSITIONS 64

typedef struct thinbit_attention_arguments {
  size_t size;
  const thinbit_tensor* queries; /* [sequence][head][dimension], floats, with contiguous heads */
  /* The new token's, as the queries but by KV head, to be stored at its position. Both are null if
     the cache has them already. */
  const thinbit_tensor* keys;
  const thinbit_tensor* values;
  /* F16 [page][KV head][key, value][THINBIT_PAGE_POSITIONS][width], contiguous. The width is the
     head size padded with zeros to 64, 128 or 256. */
  const thinbit_tensor* cache;
  const thinbit_tensor* page_table; /* I32 [sequence][entry], contiguous */
  /* I32 [sequence], contiguous. A sequence attends to the positions up to and including its own. At
     -1 it is idle, and its output is zeros. */
  const thinbit_tensor* positions;
  const thinbit_tensor* output; /* as the queries, but contiguous, and of any float type */
  double scale;                 /* of the scores; by default 1 / sqrt(head size) */
  /* A sequence whose position or pages are out of range stores nothing, and its output is NaN. It
     also sets this to 1, unless this is null. */
  int32_t* fault;
} thinbit_attention_arguments;

/* The scratch memory that is enough for these shapes. Needs no card, and no data. */
THINBIT_API thinbit_status
thinbit_attention_scratch_bytes(const thinbit_attention_arguments* arguments, size_t* bytes);

/* Grouped-query attention for one token of each sequence. `scratch` is as for thinbit_matmul. */
THINBIT_API thinbit_status thinbit_decode_attention(const thinbit_gpu* gpu,
                                                    const thinbit_attention_arguments* arguments,
                                                    void* scratch, size_t scratch_bytes,
                                                    thinbit_cuda_stream stream);

#ifdef __cplusplus
}
#endif

#endif
