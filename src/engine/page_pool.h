#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace thinbit {

using PageTable = std::vector<std::int32_t>;

/// Lends the pages of the KV cache to page tables. A page may be lent again while a batch that uses
/// it is in flight, because a back end runs batches in order.
class PagePool {
 public:
  explicit PagePool(std::size_t pages);

  [[nodiscard]] std::size_t available() const { return free_.size(); }

  /// Takes or returns pages at the end of `table` until it has `size`. Enough must be available.
  void resize(PageTable& table, std::size_t size);

 private:
  std::vector<std::int32_t> free_;  // a stack
};

}  // namespace thinbit
