#pragma once

#include <cstddef>

#include "cuda/runtime/device_traits.h"
#include "cuda/runtime/driver.h"

namespace thinbit::cuda {

/// A share in one card's primary context. It must outlive everything made with it.
class Context {
 public:
  /// Leaves the context current on this thread. Fails if this build cannot use the card.
  Context(int card, bool portable);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  [[nodiscard]] const Driver& driver() const { return driver_; }
  [[nodiscard]] const DeviceTraits& traits() const { return traits_; }
  [[nodiscard]] std::size_t free_bytes() const;

  /// Driver calls go to the calling thread's current context.
  void make_current() const;
  /// For destructors.
  void make_current_if_possible() const noexcept { driver_.cuCtxSetCurrent(context_); }

 private:
  Driver driver_;
  DeviceTraits traits_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
};

}  // namespace thinbit::cuda
