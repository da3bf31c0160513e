#include "cuda/runtime/module_cache.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/runtime/images.h"

namespace thinbit::cuda {

void ModuleCache::preload() {
  for (const Image& image : embedded_images()) module(image.module);
}

CUmodule ModuleCache::module(std::string_view name) {
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = modules_.find(name); found != modules_.end()) return found->second.get();
  }
  const std::string_view target = context_.traits().target;
  const std::span<const Image> images = embedded_images();
  const auto image = std::ranges::find_if(
      images, [&](const Image& each) { return each.module == name && each.target == target; });
  if (image == images.end()) fail("this build has no {} kernels for {}", name, target);

  // Compiling PTX takes seconds. Two threads may both do it; the later one's copy is dropped.
  const Driver& driver = context_.driver();
  context_.make_current();
  CUmodule raw = nullptr;
  driver.check(driver.cuModuleLoadData(&raw, image->data),
               fmt::format("load the {} kernels for {}", name, target));
  Handle<CUmodule> loaded = own(raw, driver.cuModuleUnload);
  const std::scoped_lock lock(mutex_);
  return modules_.try_emplace(std::string(name), std::move(loaded)).first->second.get();
}

CUfunction ModuleCache::function(std::string_view module_name, const std::string& name) {
  const std::pair key(module(module_name), name);
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = functions_.find(key); found != functions_.end()) return found->second;
  }
  const Driver& driver = context_.driver();
  const std::string action = fmt::format("load the kernel {}", name);
  context_.make_current();
  CUfunction function = nullptr;
  driver.check(driver.cuModuleGetFunction(&function, key.first, name.c_str()), action);

  int static_bytes = 0;
  driver.check(
      driver.cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function),
      action);
  driver.check(driver.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                         context_.traits().shared_bytes_per_block - static_bytes),
               action);
  // Kernels share a multiprocessor only if they agree on its split between L1 and shared memory.
  driver.check(
      driver.cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                CU_SHAREDMEM_CARVEOUT_MAX_SHARED),
      action);
  const std::scoped_lock lock(mutex_);
  return functions_.try_emplace(key, function).first->second;
}

}  // namespace thinbit::cuda
