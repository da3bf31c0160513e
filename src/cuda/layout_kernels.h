#pragma once

#include <string>
#include <string_view>

#include "cuda/runtime/module_cache.h"
#include "formats/layout.h"

namespace thinbit::cuda {

/// One of a family of kernels generated from THINBIT_LAYOUTS, such as embed_b4g32.
template <class Params>
Kernel<Params> layout_kernel(ModuleCache& modules, std::string_view family, const Layout& layout) {
  std::string name(family);
  with_layout(layout, [&]<Layout>(const char* suffix) { name.append("_").append(suffix); });
  return modules.kernel<Params>(name);
}

}  // namespace thinbit::cuda
