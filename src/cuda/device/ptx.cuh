#pragma once

#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>

// Single instructions that CUDA C++ has no name for, and warp-wide idioms.
namespace thinbit::cuda {

/// For a long lambda, whose call would put all that it captures in local memory.
#define THINBIT_INLINE __attribute__((always_inline))

inline constexpr unsigned kAllLanes = 0xffffffffU;

/// A kernel that loops over many kinds of work defines THINBIT_REREAD_THREAD_INDEX. Otherwise the
/// compiler works out every kind's addresses before the loop, and has to spill them.
__device__ __forceinline__ unsigned thread_index() {
#ifdef THINBIT_REREAD_THREAD_INDEX
  unsigned index = 0;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index < 1024);
  return index;
#else
  return threadIdx.x;
#endif
}

__device__ __forceinline__ int lane_index() { return static_cast<int>(thread_index() % 32); }

/// Tells the compiler that all lanes agree on `value`. Called by whole warps.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(kAllLanes, value, 0); }

/// Called by whole warps.
__device__ __forceinline__ int warp_index() { return uniform(static_cast<int>(threadIdx.x / 32)); }

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

template <class T>
__device__ __forceinline__ T load_as(const void* address) {
  return *static_cast<const T*>(address);
}

template <class To, class From>
__device__ __forceinline__ To bit_cast(const From& value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  memcpy(static_cast<void*>(&result), static_cast<const void*>(&value), sizeof result);
  return result;
}

/// __byte_perm, except that the top bit of a selector's nibble fills that byte with its sign.
__device__ __forceinline__ unsigned permute(unsigned low, unsigned high, unsigned selector) {
  unsigned bytes = 0;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(selector));
  return bytes;
}

/// Hides a constant from the compiler. An instruction takes only one, so a mask and an OR with two
/// become two instructions, or one and a move, unless the second stays in a register. All blocks
/// are one-dimensional, so this adds nothing.
__device__ __forceinline__ unsigned in_register(unsigned constant) {
  return constant | threadIdx.y;
}

/// Keeps a shared-memory address in a register: from sm_90 it takes a slow instruction to make.
__device__ __forceinline__ std::byte* with_address_in_register(std::byte* shared) {
  const unsigned address = __shfl_sync(kAllLanes, shared_address(shared), 0);
  return static_cast<std::byte*>(__builtin_assume_aligned(__cvta_shared_to_generic(address), 128));
}

/// Stops the compiler from putting off the computation of `value`.
__device__ __forceinline__ void keep_here(uint4& value) {
  asm volatile("" : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w));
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

/// A block-wide all-reduce. Called by the whole block.
template <class T, class Combine>
__device__ T across_block(T value, T identity, Combine combine) {
  __shared__ T of_warps[32];
  value = across_lanes(value, combine);
  __syncthreads();
  if (lane_index() == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  return across_lanes(
      32 * lane_index() < static_cast<int>(blockDim.x) ? of_warps[lane_index()] : identity,
      combine);
}

/// A barrier for the first `threads` threads of the block. Groups of different sizes that may be
/// waiting at once need barriers of their own.
template <int kBarrier = 1>
__device__ __forceinline__ void sync_first(int threads) {
  asm volatile("bar.sync %1, %0;" ::"r"(threads), "n"(kBarrier) : "memory");
}

/// Whether the caller is the last of `count` to get here, in which case it sees all that the others
/// wrote. `arrivals` starts at zero, and is left so.
__device__ __forceinline__ bool last_to_arrive(unsigned* arrivals, int count) {
  unsigned before = 0;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(arrivals), "r"(count - 1)
               : "memory");
  return before == static_cast<unsigned>(count - 1);
}
/// Called by the first `threads` threads of the block.
__device__ __forceinline__ bool last_group_to_arrive(unsigned* arrivals, int groups, int threads) {
  sync_first(threads);
  unsigned last = threadIdx.x == 0 && last_to_arrive(arrivals, groups) ? 1 : 0;
  asm volatile(
      "{ .reg .pred any; setp.ne.u32 any, %0, 0; bar.red.or.pred any, 1, %1, any; "
      "selp.u32 %0, 1, 0, any; }"
      : "+r"(last)
      : "r"(threads)
      : "memory");
  return last != 0;
}
__device__ __forceinline__ bool last_block_to_arrive(unsigned* arrivals, int blocks) {
  __syncthreads();
  return __syncthreads_or(static_cast<int>(threadIdx.x == 0 && last_to_arrive(arrivals, blocks))) !=
         0;
}

// Programmatic dependent launch (PDL). Before sm_90 kernels do not overlap, and both do nothing.

/// Lets the next kernel start, so that it fetches its weights while this one works.
__device__ __forceinline__ void pdl_launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// The grid dependency wait: returns once the kernel before has ended and its writes are visible.
__device__ __forceinline__ void pdl_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Stores that stay predicated, where the compiler would branch round them.

__device__ __forceinline__ void store_shared_if(bool stores, unsigned address, unsigned value) {
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.shared.u32 [%1], %2; }" ::"r"(
                   static_cast<int>(stores)),
               "r"(address), "r"(value)
               : "memory");
}
__device__ __forceinline__ void store_shared_if(bool stores, unsigned address, uint2 value) {
  asm volatile("{ .reg .pred p; setp.ne.s32 p, %0, 0; @p st.shared.v2.u32 [%1], {%2,%3}; }" ::"r"(
                   static_cast<int>(stores)),
               "r"(address), "r"(value.x), "r"(value.y)
               : "memory");
}

// Tensor cores: c[16 x 8] += a[16 x k] * b[k x 8]. Lane 4g + q holds columns 2q and 2q + 1 of c, in
// c[0] and c[1] for row g, and in c[2] and c[3] for row g + 8.

#define THINBIT_MMA_INT8(shape, a_type, operands, ...)                                    \
  asm("mma.sync.aligned." shape ".row.col.s32." a_type ".s8.s32 {%0,%1,%2,%3}, " operands \
      ", {%0,%1,%2,%3};"                                                                  \
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])                                    \
      : __VA_ARGS__)

/// An int8 mma over a block of 32 columns, with signed bytes in b.
template <bool kSignedA>
__device__ __forceinline__ void mma_int8(int (&c)[4], const uint4& a, uint2 b) {
  if constexpr (kSignedA) {
    THINBIT_MMA_INT8("m16n8k32", "s8", "{%4,%5,%6,%7}, {%8,%9}", "r"(a.x), "r"(a.y), "r"(a.z),
                     "r"(a.w), "r"(b.x), "r"(b.y));
  } else {
    THINBIT_MMA_INT8("m16n8k32", "u8", "{%4,%5,%6,%7}, {%8,%9}", "r"(a.x), "r"(a.y), "r"(a.z),
                     "r"(a.w), "r"(b.x), "r"(b.y));
  }
}

/// An int8 mma over one of a block's kUnits parts.
template <bool kSignedA, int kUnits>
__device__ __forceinline__ void mma_unit(int (&c)[4], const uint4& a, uint2 b, int unit) {
  const uint3 half = unit == 0 ? uint3{a.x, a.y, b.x} : uint3{a.z, a.w, b.y};
  if constexpr (kUnits == 1) {
    mma_int8<kSignedA>(c, a, b);
  } else if constexpr (kSignedA) {
    THINBIT_MMA_INT8("m16n8k16", "s8", "{%4,%5}, {%6}", "r"(half.x), "r"(half.y), "r"(half.z));
  } else {
    THINBIT_MMA_INT8("m16n8k16", "u8", "{%4,%5}, {%6}", "r"(half.x), "r"(half.y), "r"(half.z));
  }
}

#undef THINBIT_MMA_INT8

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

/// A depth of 4, in half the time.
__device__ __forceinline__ void mma_tf32(float (&c)[4], uint2 a, unsigned b) {
  asm("mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
      "{%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(b));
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

/// ldmatrix of four 8 x 8 matrices. Lanes 8i to 8i + 7 give the row addresses of matrix i.
template <bool kTransposed>
__device__ __forceinline__ uint4 load_matrices(unsigned address) {
  uint4 m;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(address)
                 : "memory");
  }
  return m;
}

/// Leaves `value` as it is in the lanes for which `wanted` is false, at no cost in instructions.
__device__ __forceinline__ void load_shared_if(bool wanted, unsigned& value, unsigned address) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.shared.u32 %0, [%1]; }"
               : "+r"(value)
               : "r"(address), "r"(static_cast<int>(wanted))
               : "memory");
}
__device__ __forceinline__ void load_shared_if(bool wanted, uint2& value, unsigned address) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; @p ld.shared.v2.u32 {%0,%1}, [%2]; }"
               : "+r"(value.x), "+r"(value.y)
               : "r"(address), "r"(static_cast<int>(wanted))
               : "memory");
}

/// Starts copying 16 bytes to shared memory, or zeros if they are not `present`.
__device__ __forceinline__ void copy_async(void* target, const void* source, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
               "l"(source), "r"(present ? 16 : 0)
               : "memory");
}
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

/// Ends a group of this thread's copies.
__device__ __forceinline__ void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}
/// Waits until at most kPending of this thread's latest groups are on their way.
template <int kPending>
__device__ __forceinline__ void wait_for_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Fills each byte with its top bit.
__device__ __forceinline__ unsigned spread_byte_signs(unsigned bytes) {
  asm("prmt.b32 %0, %0, 0, 0xba98;" : "+r"(bytes));
  return bytes;
}

/// 2^x, without exp2f's care for subnormal results.
__device__ __forceinline__ float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// __fdividef without its steps for a subnormal divisor, which lie on the path of each hand-off.
__device__ __forceinline__ float fast_divide(float x, float divisor) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(divisor));
  return __fmul_rn(x, divisor);
}

__device__ __forceinline__ unsigned pack_halves(float low, float high) {
  unsigned pair = 0;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

}  // namespace thinbit::cuda
