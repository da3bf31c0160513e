#include "cuda/runtime/context.h"

#include "base/error.h"

namespace thinbit::cuda {

Context::Context(int card, bool portable) : traits_(query_traits(driver_, card, portable)) {
  if (const std::string problem = unusable_because(traits_, driver_version()); !problem.empty()) {
    fail("{}", problem);
  }
  driver_.check(driver_.cuDeviceGet(&device_, card), "open the GPU");
  driver_.check(driver_.cuDevicePrimaryCtxRetain(&context_, device_), "open the GPU");
  make_current();
}

Context::~Context() { driver_.cuDevicePrimaryCtxRelease(device_); }

void Context::make_current() const {
  driver_.check(driver_.cuCtxSetCurrent(context_), "select the GPU");
}

std::size_t Context::free_bytes() const {
  std::size_t free = 0;
  std::size_t total = 0;
  driver_.check(driver_.cuMemGetInfo(&free, &total), "measure free GPU memory");
  return free;
}

}  // namespace thinbit::cuda
