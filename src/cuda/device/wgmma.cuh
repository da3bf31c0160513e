#pragma once

#include <cstdint>

#include "cuda/device/ptx.cuh"

// Hopper's asynchronous products, which four warps issue together. Each warp holds 16 rows of the
// sums, and may supply its 16 rows of A from registers, both laid out as for mma.m16n8k16.
namespace thinbit::cuda {

/// Describes an operand: rows of 128 bytes in shared memory, with the 128-byte swizzle. Those of a
/// transposed one may go on in further slabs, `slab_bytes` apart.
__device__ __forceinline__ std::uint64_t wgmma_descriptor(const void* rows,
                                                          unsigned slab_bytes = 0) {
  constexpr std::uint64_t kSwizzle128 = std::uint64_t{1} << 62;
  constexpr std::uint64_t kEightRowStride = std::uint64_t{1024 / 16} << 32;
  return kSwizzle128 | kEightRowStride | slab_bytes / 16 << 16 |
         (shared_address(rows) & 0x3ffff) / 16;
}

/// Keeps the compiler from moving any use of these sums across a wait or a product.
template <int kEights>
__device__ __forceinline__ void keep_here(float (&sums)[kEights][4]) {
#pragma unroll
  for (int i = 0; i < 4 * kEights; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4]));
}

/// Orders earlier writes of registers before the products that follow.
__device__ __forceinline__ void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
/// Waits until at most kPending committed groups are running.
template <int kPending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Called by four warps together. Those that shrink their registers pay for those that grow theirs.
template <int kRegisters>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

#define THINBIT_SUMS_8(j) "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
#define THINBIT_SUMS_16(j) THINBIT_SUMS_8(j), THINBIT_SUMS_8((j) + 1)
#define THINBIT_SUMS_32(j) THINBIT_SUMS_16(j), THINBIT_SUMS_16((j) + 2)
#define THINBIT_SUMS_64(j) THINBIT_SUMS_32(j), THINBIT_SUMS_32((j) + 4)
#define THINBIT_SUMS_128(j) THINBIT_SUMS_64(j), THINBIT_SUMS_64((j) + 8)
#define THINBIT_LIST_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define THINBIT_LIST_32 THINBIT_LIST_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define THINBIT_LIST_64 \
  THINBIT_LIST_32 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define THINBIT_LIST_128                                             \
  THINBIT_LIST_64                                                    \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
  ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

/// sums[64 x columns] += a[64 x 16] * b[16 x columns], with a row of shared memory for each column
/// of b, or if kTransposed for each row.
#define THINBIT_DEFINE_WGMMA(columns, operands)                                               \
  template <bool kTransposed = false>                                                         \
  __device__ __forceinline__ void wgmma_f16(float (&sums)[(columns) / 8][4], const uint4& a,  \
                                            std::uint64_t b) {                                \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns                                 \
                 "k16.f32.f16.f16 {" THINBIT_LIST_##columns "}, " operands ";"                \
                 : THINBIT_SUMS_##columns(0)                                                  \
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(kTransposed ? 1 : 0)); \
  }
THINBIT_DEFINE_WGMMA(16, "{%8,%9,%10,%11}, %12, 1, 1, 1, %13")
THINBIT_DEFINE_WGMMA(32, "{%16,%17,%18,%19}, %20, 1, 1, 1, %21")
THINBIT_DEFINE_WGMMA(64, "{%32,%33,%34,%35}, %36, 1, 1, 1, %37")
THINBIT_DEFINE_WGMMA(128, "{%64,%65,%66,%67}, %68, 1, 1, 1, %69")

/// The product with `a` in shared memory too. Unless it kAdds, it overwrites the sums.
#define THINBIT_DEFINE_SHARED_WGMMA(columns, operands)                                        \
  template <bool kAdds>                                                                       \
  __device__ __forceinline__ void wgmma_f16(float (&sums)[(columns) / 8][4], std::uint64_t a, \
                                            std::uint64_t b) {                                \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns                                 \
                 "k16.f32.f16.f16 {" THINBIT_LIST_##columns "}, " operands ", 1, 1, 0, 0;"    \
                 : THINBIT_SUMS_##columns(0)                                                  \
                 : "l"(a), "l"(b), "n"(kAdds ? 1 : 0));                                       \
  }
THINBIT_DEFINE_SHARED_WGMMA(64, "%32, %33, %34")
THINBIT_DEFINE_SHARED_WGMMA(128, "%64, %65, %66")

}  // namespace thinbit::cuda
