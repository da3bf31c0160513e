#pragma once

#include <cstddef>
#include <optional>

#include "cuda/runtime/device_traits.h"
#include "cuda/runtime/driver.h"

namespace thinbit::cuda {

/// A share in one card's primary context, or a borrowed context. It must outlive everything made
/// with it.
class Context {
 public:
  /// Leaves the context current on this thread. Fails if this build cannot use the card. A
  /// `borrowed` context decides the card.
  Context(int card, bool portable, CUcontext borrowed = nullptr);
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
  friend class ContextScope;

  Driver driver_;
  DeviceTraits traits_;
  std::optional<CUdevice> retained_;
  CUcontext context_;
};

/// Gives a thread back the context that was current when the scope began.
class ContextScope {
 public:
  explicit ContextScope(const Driver& driver) noexcept : set_current_(driver.cuCtxSetCurrent) {
    driver.cuCtxGetCurrent(&previous_);
  }
  /// Meanwhile `context` is current. If that fails, so will whatever is done in it.
  explicit ContextScope(const Context& context) noexcept : ContextScope(context.driver()) {
    restores_ = previous_ != context.context_;
    if (restores_) context.make_current_if_possible();
  }
  ~ContextScope() {
    if (restores_) set_current_(previous_);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  CUresult (*set_current_)(CUcontext);  // a copy, so that the context may end within the scope
  CUcontext previous_ = nullptr;
  bool restores_ = true;
};

}  // namespace thinbit::cuda
