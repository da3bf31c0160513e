#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "backend/backend.h"
#include "base/os/lazy_memory.h"
#include "cpu/kernels.h"

namespace thinbit::cpu {

/// Queries that attend to a page together.
inline constexpr std::size_t kMaxQueries = 8;

/// The memory of one KvCache. Scoring and mixing are both weighted sums of rows,
/// because in a page each KV head holds
///
///     keys    [dimension][slot]
///     values  [slot][dimension], or [block][slot][dimension] if quantised
///
/// and the codes of a quantised type are followed by their scales, as [block][slot].
class KvPages {
 public:
  /// One KV head in one page.
  struct Place {
    std::size_t page;
    std::size_t kv_head;
  };

  KvPages(const KvCache& cache, const Capacity& capacity, const Kernels& kernels);

  [[nodiscard]] std::size_t bytes() const { return memory_.bytes(); }
  [[nodiscard]] std::size_t page_bytes() const { return kv_heads_ * (key_bytes_ + value_bytes_); }
  [[nodiscard]] bool in_window_pool() const { return in_window_pool_; }
  void fill_page(std::size_t page, std::byte value);
  void copy_page(std::size_t from, std::size_t to);

  /// The slots of one place share bytes, so one thread must store them all.
  void store(Place place, std::size_t slot, const Head& key, const Head& value);
  /// Each query's dot product with the key in every slot, stale ones too. Queries and stored heads
  /// are followed by zeros.
  void score(Place place, std::span<const Head> queries, Head* scores) const;
  /// For each set of weights, adds the values from slot `first` to `end`, each times its weight.
  void mix(Place place, std::size_t first, std::size_t end, std::span<const Head> weights,
           Head* sums) const;

 private:
  using PerSlot = std::array<float, kPageTokens>;

  [[nodiscard]] std::byte* keys(Place place) const;
  [[nodiscard]] std::byte* values(Place place) const { return keys(place) + key_bytes_; }
  [[nodiscard]] std::byte* scales(KvType type, std::byte* codes, std::size_t block) const;
  [[nodiscard]] PerSlot read_scales(KvType type, std::byte* codes, std::size_t block) const;

  /// `index_of(dimension)` is where that dimension goes among `codes`.
  template <class IndexOf>
  void write(KvType type, const Head& head, std::byte* codes, std::size_t slot,
             IndexOf index_of) const;

  const Kernels* kernels_;
  KvTypes types_;
  bool in_window_pool_;
  std::size_t kv_heads_;
  std::size_t width_;      // the head size, rounded up to whole blocks
  std::size_t key_bytes_;  // in one place
  std::size_t value_bytes_;
  LazyMemory memory_;
};

}  // namespace thinbit::cpu
