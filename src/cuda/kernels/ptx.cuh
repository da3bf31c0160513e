#pragma once

#include <cuda_fp16.h>

#include <cstdint>

// Single instructions that CUDA C++ has no name for, and warp-wide idioms.
namespace thinbit::cuda {

inline constexpr unsigned kAllLanes = 0xffffffffU;

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % 32); }

/// Through a shuffle, which tells the compiler that the whole warp agrees.
__device__ __forceinline__ int warp_index() {
  return __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / 32), 0);
}

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

template <class T>
__device__ __forceinline__ T load_as(const void* address) {
  return *static_cast<const T*>(address);
}

/// Combines `value` over the lanes whose indices differ only in the bits from kFirst to below kEnd.
template <int kFirst = 1, int kEnd = 32, class T, class Combine>
__device__ __forceinline__ T across_lanes(T value, Combine combine) {
#pragma unroll
  for (int distance = kFirst; distance < kEnd; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}
template <int kFirst = 1, int kEnd = 32, class T>
__device__ __forceinline__ T lane_sum(T value) {
  return across_lanes<kFirst, kEnd>(value, [](T a, T b) { return a + b; });
}
template <int kFirst = 1, int kEnd = 32, class T>
__device__ __forceinline__ T lane_max(T value) {
  return across_lanes<kFirst, kEnd>(value, [](T a, T b) { return max(a, b); });
}

__device__ __forceinline__ void stamp(unsigned long long* t, int i) { if (t && threadIdx.x == 0) { unsigned long long v; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(v)); t[(blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z)) % 256 * 8 + i] = v; } }  // TUNE
/// A barrier for the first `threads` threads of the block.
__device__ __forceinline__ void sync_first(int threads) {
  asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory");
}

/// Whether this block is the last of `blocks` to get here, in which case it sees all that the others
/// wrote. Every thread calls it. `arrivals` starts at zero, and is left so.
__device__ __forceinline__ bool last_block_to_arrive(unsigned* arrivals, int blocks) {
  __syncthreads();
  bool last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicInc(arrivals, blocks - 1) == static_cast<unsigned>(blocks - 1);
    __threadfence();
  }
  return __syncthreads_or(static_cast<int>(last)) != 0;
}

// Programmatic dependent launch. Before sm_90 kernels do not overlap, and both do nothing.

/// Lets the next kernel start, so that it fetches its weights while this one works.
__device__ __forceinline__ void start_successor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Returns once the kernel before has finished and its writes are visible.
__device__ __forceinline__ void wait_for_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Tensor cores: c[16 x 8] += a[16 x k] * b[k x 8]. Lane 4g + q holds columns 2q and 2q + 1 of c, in
// c[0] and c[1] for row g, and in c[2] and c[3] for row g + 8.

__device__ __forceinline__ void mma_u8_s8(int (&c)[4], const uint4& a, uint2 b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

__device__ __forceinline__ void mma_u8_s8(int (&c)[4], uint2 a, unsigned b) {
  asm("mma.sync.aligned.m16n8k16.row.col.s32.u8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a.x), "r"(a.y), "r"(b));
}

__device__ __forceinline__ void mma_f16(float (&c)[4], const uint4& a, uint2 b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

__device__ __forceinline__ void mma_tf32(float (&c)[4], const uint4& a, uint2 b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

/// Rounds to nearest; the tensor cores would truncate.
__device__ __forceinline__ unsigned to_tf32(float value) {
  unsigned bits = 0;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

/// Transposes the 8 x 8 matrix of halves in which lane 4g + q holds columns 2q and 2q + 1 of row g.
__device__ __forceinline__ unsigned transpose_8x8(unsigned pair) {
  unsigned result = 0;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(pair));
  return result;
}

__device__ __forceinline__ unsigned pack_halves(float low, float high) {
  unsigned pair = 0;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

}  // namespace thinbit::cuda
