#pragma once

#include <cuda.h>

#include <memory>
#include <type_traits>

namespace thinbit::cuda {

template <class Raw>
struct Destroy {
  CUresult (*function)(Raw) = nullptr;
  // After a fault every call fails, and there is nothing left to release.
  void operator()(Raw raw) const { function(raw); }
};

/// Owns one of the driver's opaque pointers, such as a CUstream.
template <class Raw>
using Handle = std::unique_ptr<std::remove_pointer_t<Raw>, Destroy<Raw>>;

template <class Raw>
Handle<Raw> own(Raw raw, CUresult (*destroy)(Raw)) {
  return Handle<Raw>(raw, {destroy});
}

}  // namespace thinbit::cuda
