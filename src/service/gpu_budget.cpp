#include "service/gpu_budget.h"

#include <algorithm>
#include <string_view>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/portable.h"

namespace thinbit {
namespace {

using SharedWith = cuda::CardMemory::SharedWith;

constexpr std::size_t kNarrowMargin = std::size_t{512} << 20;
constexpr std::size_t kLeastWideMargin = std::size_t{1} << 30;
constexpr std::size_t kTotalPerWideMargin = 16;
/// In unified memory, a cache that filled the budget would leave other programs no RAM.
constexpr std::size_t kSparePerOptionalByte = 4;

std::string_view name_of(SharedWith other) {
  switch (other) {
    case SharedWith::kDisplay:
      return "the display";
    case SharedWith::kWindows:
      return "Windows";
    case SharedWith::kSystem:
      return "the system";
    case SharedWith::kNothing:
      break;
  }
  return "other programs";
}

/// The capacity up to which the plan would give up other things for the cache.
Capacity with_comfortable_cache(const Capacity& wanted, const CacheRequest& cache) {
  const Capacity capacity =
      with_context(wanted, std::min(cache.least_context + kComfortableRoom, wanted.context));
  return cache.shared ? with_pages(capacity, ceil_div(capacity.context, kPageTokens)) : capacity;
}

}  // namespace

std::size_t GpuBudget::margin() const {
  if (max_vram) return 0;
  if (memory.shared_with == SharedWith::kNothing) return kNarrowMargin;
  return std::max(kLeastWideMargin, memory.total / kTotalPerWideMargin);
}

std::string GpuBudget::describe_margin() const {
  return fmt::format("{} is left free for {}", format_bytes(margin()), name_of(memory.shared_with));
}

std::size_t GpuBudget::bytes() const {
  return std::min(memory.free - std::min(memory.free, margin()), max_vram.value_or(memory.free));
}

std::size_t GpuBudget::optional_bytes(std::size_t needed) const {
  const std::size_t spare = bytes() - std::min(bytes(), needed);
  const bool capped = memory.shared_with == SharedWith::kSystem && !max_vram;
  return capped ? spare / kSparePerOptionalByte : spare;
}

Capacity plan_gpu_memory(const Capacity& wanted, const CacheRequest& cache, const GpuBudget& budget,
                         const MemoryCost& cost) {
  std::size_t bytes = budget.bytes();
  if (cache.open_ended) {
    const std::size_t needed = cost(with_comfortable_cache(wanted, cache)).total();
    bytes = std::min(bytes, needed + budget.optional_bytes(needed));
  }
  try {
    return (cache.shared ? plan_shared_memory : plan_memory)(wanted, cache.least_context, bytes,
                                                             cost);
  } catch (const Error& refusal) {
    if (budget.max_vram) throw;
    fail("{} ({}, unless --max-vram allows more)", refusal.what(), budget.describe_margin());
  }
}

}  // namespace thinbit
