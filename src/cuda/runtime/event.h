#pragma once

#include "cuda/runtime/driver.h"
#include "cuda/runtime/handle.h"

namespace thinbit::cuda {

/// A point in a stream. One that was never recorded counts as reached.
class Event {
 public:
  explicit Event(const Driver& driver, bool timed = false) : driver_(&driver) {
    CUevent raw = nullptr;
    driver.check(driver.cuEventCreate(&raw, timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING),
                 "create a CUDA event");
    event_ = own(raw, driver.cuEventDestroy);
  }

  void record(CUstream stream) {
    driver_->check(driver_->cuEventRecord(event_.get(), stream), "record a CUDA event");
  }

  void wait() const {
    driver_->check(driver_->cuEventSynchronize(event_.get()), "finish the GPU's work");
  }

  /// Both events must be timed, and reached.
  [[nodiscard]] double seconds_since(const Event& start) const {
    float milliseconds = 0;
    driver_->check(driver_->cuEventElapsedTime(&milliseconds, start.event_.get(), event_.get()),
                   "time a kernel");
    return milliseconds * 1e-3;
  }

 private:
  const Driver* driver_;
  Handle<CUevent> event_;
};

}  // namespace thinbit::cuda
