#pragma once

#include "cpu/kernels.h"
#include "cpu/kernels/attention.h"
#include "cpu/kernels/delta_rule.h"
#include "cpu/kernels/product.h"

namespace thinbit::cpu {

template <class Isa>
THINBIT_KERNEL void apply_silu(std::span<float> values) {
  using Floats = typename Isa::Floats;
  for (; values.size() >= Isa::kLanes; values = values.subspan(Isa::kLanes)) {
    const auto x = load<Floats>(values.data());
    store(values.data(), x / (1 + exponential<Isa>(-x)));
  }
  if (values.empty()) return;
  std::array<float, Isa::kLanes> last{};
  std::ranges::copy(values, last.begin());
  apply_silu<Isa>(last);
  std::copy_n(last.begin(), values.size(), values.begin());
}

/// All the kernels, compiled for one instruction set.
template <class Isa>
inline constexpr Kernels kKernels{.name = Isa::kName,
                                  .tile_rows = kTileVectors * Isa::kLanes,
                                  .product_for = product_for<Isa>,
                                  .add_rows = add_rows<Isa>,
                                  .weigh = weigh<Isa>,
                                  .silu = apply_silu<Isa>,
                                  .delta_rule = delta_rule<Isa>};

}  // namespace thinbit::cpu
