// 64-bit Arm with the dot-product extension: Cortex-A55, A75, Neoverse N1 and later.

#include "cpu/kernels.h"

#ifdef __aarch64__

#include <arm_neon.h>

#include "base/os/processors.h"

#define THINBIT_TARGET [[gnu::target("arch=armv8.2-a+dotprod")]]
#include "cpu/kernels/table.h"

namespace thinbit::cpu {
namespace {

struct Neon {
  using Floats [[gnu::vector_size(16)]] = float;
  using Ints [[gnu::vector_size(16)]] = std::int32_t;
  using Words [[gnu::vector_size(16)]] = std::uint32_t;
  static constexpr std::string_view kName = "NEON";
  static constexpr std::size_t kLanes = 4;
  static constexpr bool kSignedBytes = true;
  static constexpr bool kPairSums = false;

  THINBIT_INLINE static Ints widen(const std::int8_t* values) {
    return Ints(vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(load<std::uint32_t>(values))))));
  }
  THINBIT_INLINE static Ints widen(const std::uint8_t* values) {
    return Ints(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load<std::uint32_t>(values))))));
  }
  THINBIT_INLINE static Ints widen(const std::uint16_t* values) {
    return Ints(vmovl_u16(load<uint16x4_t>(values)));
  }
  THINBIT_INLINE static Floats widen(const Half* values) {
    return Floats(vcvt_f32_f16(load<float16x4_t>(values)));
  }
  THINBIT_INLINE static Floats fma(Floats a, Floats b, Floats c) {
    return Floats(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
  }
  THINBIT_INLINE static Ints look_up(const std::uint8_t* table, Ints indices) {
    return Ints(vqtbl1q_u8(vld1q_u8(table), uint8x16_t(indices)));
  }
  THINBIT_INLINE static Ints gather(const std::uint32_t* table, Ints indices) {
    return gather_four<Ints>(table, indices);
  }
  template <int Bits>
  THINBIT_INLINE static Ints dot(Ints sums, Ints codes, Ints four) {
    return Ints(vdotq_s32(int32x4_t(sums), int8x16_t(codes), int8x16_t(four)));
  }
};

}  // namespace

const Kernels* neon_kernels() { return has_arm_dot_product() ? &kKernels<Neon> : nullptr; }

}  // namespace thinbit::cpu

#else

const thinbit::cpu::Kernels* thinbit::cpu::neon_kernels() { return nullptr; }

#endif
