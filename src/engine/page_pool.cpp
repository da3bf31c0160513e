#include "engine/page_pool.h"

#include <numeric>

#include "base/error.h"

namespace thinbit {

PagePool::PagePool(std::size_t pages) : free_(pages) { std::iota(free_.rbegin(), free_.rend(), 0); }

void PagePool::resize(PageTable& table, std::size_t size) {
  if (size > table.size() + available()) {
    fail("{} more KV pages are needed, but {} are free", size - table.size(), available());
  }
  for (; table.size() < size; free_.pop_back()) table.push_back(free_.back());
  for (; table.size() > size; table.pop_back()) free_.push_back(table.back());
}

}  // namespace thinbit
