#include "cpu/kernels.h"

#include <algorithm>
#include <cctype>
#include <string>

#include "base/error.h"

namespace thinbit::cpu {

const Kernels& choose_kernels(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  std::string usable;
  for (const Kernels* kernels :
       {avx512_kernels(), avx2_kernels(), neon_kernels(), baseline_kernels()}) {
    if (kernels == nullptr) continue;
    if (name.empty() || std::ranges::equal(name, kernels->name, {}, lower, lower)) return *kernels;
    usable += fmt::format("{}{}", usable.empty() ? "" : ", ", kernels->name);
  }
  fail("THINBIT_CPU is '{}', but this processor can run only: {}", name, usable);
}

}  // namespace thinbit::cpu
