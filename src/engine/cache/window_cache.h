#pragma once

#include <cstddef>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "engine/cache/page_table.h"

namespace thinbit {

/// Allocates the pages of the window pool to sequences, and tells the back end. A window page
/// belongs to the ordinary KV page of the same tokens, and stays with it until it is needed for
/// something else, so whoever finds that page cached finds its window page too.
///
/// A sequence holds only the pages of its window and of the rows that come next, for which
/// least_window_pages always suffice. Of those that it lets go, the ones in a window that is to be
/// kept are evicted last. With no pool in the Capacity, nothing is held and every window is there.
class WindowCache {
 public:
  WindowCache(Backend& backend, const Capacity& capacity);
  WindowCache(WindowCache&&) = default;  // a copy's iterators would point into the original

  /// The first entry of a page table that needs a window page for `position` to be computed.
  [[nodiscard]] std::size_t first_entry(std::size_t position) const;
  /// Whether the caches with a window still hold the tokens of an ordinary page.
  [[nodiscard]] bool has(Page owner) const { return !is_pooled() || page_of(owner).has_value(); }
  [[nodiscard]] std::optional<Page> page_of(Page owner) const;

  /// How many more pages can be given out before one is evicted from the window at `position`.
  /// None if nothing is at stake: the sequence has yet to pass that window, or it has lost a page.
  [[nodiscard]] std::optional<std::size_t> pages_before_evicting(std::size_t sequence,
                                                                 const PageTable& table,
                                                                 std::size_t position) const;

  /// Starts a sequence that holds nothing at `position`, with the window pages that `table` has
  /// before it. If the table's last page is a copy, `source` is the window page of its original.
  void start(std::size_t sequence, const PageTable& table, std::size_t position,
             std::optional<Page> source = {});
  /// Asks that the window before `position` be kept, if it is still cached or once the sequence
  /// has passed it. Of one sequence's windows, those that are asked for first are evicted first.
  void keep(std::size_t sequence, std::size_t position);
  /// Gives the sequence window pages for the positions before `end`, as far as `table` goes.
  void extend(std::size_t sequence, const PageTable& table, std::size_t end);
  /// Lets go of the pages that no row from `position` on reads, give or take kWindowRewind.
  void slide(std::size_t sequence, const PageTable& table, std::size_t position);
  /// Lets go of the pages from entry `end` on, which hold no position that counts.
  void truncate(std::size_t sequence, std::size_t end);
  /// Lets go of all the sequence's pages, which are its last window.
  void release(std::size_t sequence, bool keeps_window);
  /// Frees the window page of an ordinary page that has been evicted.
  void forget(Page owner);

  [[nodiscard]] std::size_t pages_free() const { return free_.size(); }
  [[nodiscard]] std::size_t pages_cached() const { return passed_.size() + kept_.size(); }
  [[nodiscard]] std::size_t pages_in_use() const { return in_use_.size(); }

 private:
  /// Pages move from list to list by splicing, which allocates nothing.
  using Pages = std::list<Page>;

  struct Slot {
    Page owner = 0;
    std::size_t holders = 0;
    bool kept = false;
    Pages::iterator in_pool;
  };

  struct Sequence {
    PageTable table;  // of window pages; it holds the entries from `first` to `end`
    std::size_t first = 0;
    std::size_t end = 0;
    std::vector<std::size_t> kept_positions;
    bool is_refreshed = true;  // whether their windows are later in kept_ than its other pages
  };

  [[nodiscard]] bool is_pooled() const { return !slots_.empty(); }
  [[nodiscard]] Slot& slot(Page page) { return slots_[static_cast<std::size_t>(page)]; }
  [[nodiscard]] Pages& idle_list(const Slot& idle) { return idle.kept ? kept_ : passed_; }
  [[nodiscard]] std::size_t first_kept_entry(std::size_t position) const;

  [[nodiscard]] std::span<const Page> passed_part(const Sequence& sequence, const PageTable& table,
                                                  std::size_t position) const;
  [[nodiscard]] bool has_all(std::span<const Page> owners) const;

  Page hold(Page owner);
  Page allocate(Page owner);
  void release_before(Sequence& sequence, std::size_t entry);
  void refresh(const Sequence& sequence, const PageTable& table, std::size_t position);
  void let_go(Page page);

  Backend* backend_;
  std::size_t window_;
  std::vector<Slot> slots_;                 // one for each window page
  std::vector<std::optional<Page>> owned_;  // the window page of each ordinary page
  std::vector<Sequence> sequences_;
  Pages free_;
  Pages passed_;  // in LRU order, as is kept_
  Pages kept_;
  Pages in_use_;
};

}  // namespace thinbit
