#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>

#include "cuda/runtime/context.h"

namespace thinbit::cuda {

enum class MemoryKind : std::uint8_t {
  kDevice,
  kPinned,  ///< host memory that copies reach asynchronously, and kernels at the same address
};

class MemoryPool;

struct ReturnToPool {
  MemoryPool* pool = nullptr;
  std::size_t bytes = 0;
  void operator()(void* memory) const;
};

/// An array on loan from a pool. An empty one is a null pointer, which kernels take as "absent".
template <class T>
using Buffer = std::unique_ptr<T[], ReturnToPool>;

/// Keeps returned buffers for the next request, since allocating and freeing stall the whole card.
/// It serves one stream, whose order makes reuse safe, and must outlive its buffers.
class MemoryPool {
 public:
  /// With `poison`, device memory is handed out full of NaN.
  MemoryPool(const Context& context, MemoryKind kind, CUstream stream, bool poison = false)
      : context_(context), kind_(kind), stream_(stream), poison_(poison) {}
  ~MemoryPool() { trim(); }
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;

  /// `purpose` names the buffer if memory runs out.
  template <class T>
  Buffer<T> take(std::size_t count, std::string_view purpose) {
    Buffer<std::byte> bytes = take_bytes(count, sizeof(T), purpose);
    const ReturnToPool owner = bytes.get_deleter();
    return Buffer<T>(reinterpret_cast<T*>(bytes.release()), owner);
  }

  [[nodiscard]] std::size_t bytes_on_loan() const { return bytes_on_loan_; }

  /// Frees the buffers that are not on loan.
  void trim();

 private:
  friend ReturnToPool;

  Buffer<std::byte> take_bytes(std::size_t count, std::size_t size, std::string_view purpose);
  void* allocate(std::size_t bytes, std::string_view purpose);

  const Context& context_;
  MemoryKind kind_;
  CUstream stream_;
  bool poison_;
  std::multimap<std::size_t, void*> idle_;
  std::size_t bytes_on_loan_ = 0;
};

inline CUdeviceptr device_address(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

}  // namespace thinbit::cuda
