#include "cuda/runtime/memory_pool.h"

#include <bit>
#include <limits>

#include "base/error.h"

namespace thinbit::cuda {

void ReturnToPool::operator()(void* memory) const {
  pool->bytes_on_loan_ -= bytes;
  pool->idle_.emplace(bytes, memory);
}

Buffer<std::byte> MemoryPool::take_bytes(std::size_t count, std::size_t size,
                                         std::string_view purpose) {
  if (count == 0) return {};
  if (count > std::numeric_limits<std::size_t>::max() / size) fail("{} is too large", purpose);
  std::size_t bytes = count * size;
  void* memory = nullptr;
  if (const auto fit = idle_.lower_bound(bytes); fit != idle_.end() && fit->first / 2 <= bytes) {
    std::tie(bytes, memory) = *fit;
    idle_.erase(fit);
  } else {
    memory = allocate(bytes, purpose);
  }
  bytes_on_loan_ += bytes;
  Buffer<std::byte> buffer(static_cast<std::byte*>(memory), {this, bytes});
  if (poison_) {
    const Driver& driver = context_.driver();
    driver.check(driver.cuMemsetD8Async(device_address(memory), 0xff, bytes, stream_),
                 "poison GPU memory");
  }
  return buffer;
}

void* MemoryPool::allocate(std::size_t bytes, std::string_view purpose) {
  const Driver& driver = context_.driver();
  if (kind_ == MemoryKind::kPinned) {
    void* memory = nullptr;
    driver.check(driver.cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP),
                 fmt::format("pin {} bytes of memory for {}", bytes, purpose));
    return memory;
  }
  CUdeviceptr address = 0;
  CUresult result = driver.cuMemAlloc(&address, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    trim();
    result = driver.cuMemAlloc(&address, bytes);
  }
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    fail("out of GPU memory: {} would take {} MiB, and {} has {} MiB free", purpose, bytes >> 20,
         context_.traits().name, context_.free_bytes() >> 20);
  }
  driver.check(result, fmt::format("allocate GPU memory for {}", purpose));
  return std::bit_cast<void*>(address);
}

void MemoryPool::trim() {
  const Driver& driver = context_.driver();
  if (!idle_.empty()) driver.cuStreamSynchronize(stream_);
  for (const auto& [bytes, memory] : idle_) {
    if (kind_ == MemoryKind::kPinned) {
      driver.cuMemFreeHost(memory);
    } else {
      driver.cuMemFree(device_address(memory));
    }
  }
  idle_.clear();
}

}  // namespace thinbit::cuda
