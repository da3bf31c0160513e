#include "engine/cache/window_cache.h"

#include <algorithm>
#include <span>
#include <utility>

#include "backend/window_pool.h"
#include "base/error.h"
#include "base/portable.h"

namespace thinbit {

WindowCache::WindowCache(Backend& backend, const Capacity& capacity)
    : backend_(&backend), window_(capacity.window), slots_(capacity.window_pages) {
  if (!is_pooled()) return;
  if (capacity.window_pages < least_window_pages(capacity)) {
    fail("{} sequences with windows of {} and batches of {} need {} window pages, not {}",
         capacity.sequences, window_, capacity.rows, least_window_pages(capacity),
         capacity.window_pages);
  }
  owned_.resize(capacity.pages);
  sequences_.resize(capacity.sequences,
                    {.table = PageTable(ceil_div(capacity.context, kPageTokens))});
  // More than a job asks for, so that keeping a window in the midst of a reply allocates nothing.
  constexpr std::size_t kUsualKeptWindows = 16;
  for (Sequence& each : sequences_) each.kept_positions.reserve(kUsualKeptWindows);
  for (Page page = 0; Slot& each : slots_) each.in_pool = free_.insert(free_.end(), page++);
}

std::size_t WindowCache::first_entry(std::size_t position) const {
  return is_pooled() ? first_window_page(position, window_) : 0;
}

std::size_t WindowCache::first_kept_entry(std::size_t position) const {
  return first_entry(position - std::min(position, kWindowRewind));
}

std::optional<Page> WindowCache::page_of(Page owner) const {
  return is_pooled() ? owned_[static_cast<std::size_t>(owner)] : std::nullopt;
}

/// The ordinary pages of the window at `position` that the sequence no longer holds.
std::span<const Page> WindowCache::passed_part(const Sequence& sequence, const PageTable& table,
                                               std::size_t position) const {
  const std::size_t end = std::min(ceil_div(position, kPageTokens), sequence.first);
  return std::span(table).first(end).subspan(std::min(first_entry(position), end));
}

bool WindowCache::has_all(std::span<const Page> owners) const {
  return std::ranges::all_of(owners, [&](Page owner) { return has(owner); });
}

std::optional<std::size_t> WindowCache::pages_before_evicting(std::size_t sequence,
                                                              const PageTable& table,
                                                              std::size_t position) const {
  if (!is_pooled()) return std::nullopt;
  const std::span<const Page> owners = passed_part(sequences_[sequence], table, position);
  if (owners.empty() || !has_all(owners)) return std::nullopt;
  std::size_t pages = free_.size() + passed_.size();
  for (const Page page : kept_) {
    if (std::ranges::count(owners, slots_[static_cast<std::size_t>(page)].owner) > 0) return pages;
    ++pages;
  }
  return std::nullopt;  // another sequence holds it
}

void WindowCache::start(std::size_t sequence, const PageTable& table, std::size_t position,
                        std::optional<Page> source) {
  if (!is_pooled()) return;
  Sequence& started = sequences_[sequence];
  started.first = started.end = first_entry(position);
  // Only the last page can be new, so none of the others is evicted for it.
  extend(sequence, table, position);
  if (!source) return;
  // The source may be the very page that was evicted for the copy.
  if (const Page last = started.table[started.end - 1]; last != *source) {
    backend_->copy_window_page(static_cast<std::size_t>(*source), static_cast<std::size_t>(last));
  }
}

void WindowCache::keep(std::size_t sequence, std::size_t position) {
  if (!is_pooled()) return;
  Sequence& keeping = sequences_[sequence];
  std::erase(keeping.kept_positions, position);
  keeping.kept_positions.push_back(position);
  keeping.is_refreshed = false;
}

void WindowCache::extend(std::size_t sequence, const PageTable& table, std::size_t end) {
  if (!is_pooled()) return;
  Sequence& extended = sequences_[sequence];
  const std::size_t first = extended.end;
  const std::size_t entries = std::min(ceil_div(end, kPageTokens), table.size());
  if (entries <= first) return;
  for (std::size_t& entry = extended.end; entry < entries; ++entry) {
    extended.table[entry] = hold(table[entry]);
  }
  backend_->set_window_pages(sequence, first,
                             std::span(extended.table).subspan(first, entries - first));
}

void WindowCache::slide(std::size_t sequence, const PageTable& table, std::size_t position) {
  if (!is_pooled()) return;
  Sequence& slid = sequences_[sequence];
  const std::size_t entry = first_kept_entry(position);
  if (std::exchange(slid.is_refreshed, true) && entry <= slid.first) return;
  release_before(slid, entry);
  for (const std::size_t kept : slid.kept_positions) refresh(slid, table, kept);
}

/// Marks the part of a window that the sequence has passed as just used, unless it has lost a page.
void WindowCache::refresh(const Sequence& sequence, const PageTable& table, std::size_t position) {
  if (!has_all(passed_part(sequence, table, position))) return;
  const std::size_t end = std::min(ceil_div(position, kPageTokens), sequence.first);
  for (std::size_t entry = first_kept_entry(position); entry < end; ++entry) {
    if (!has(table[entry])) continue;
    const Page page = hold(table[entry]);
    slot(page).kept = true;
    let_go(page);
  }
}

void WindowCache::truncate(std::size_t sequence, std::size_t end) {
  if (!is_pooled()) return;
  Sequence& cut = sequences_[sequence];
  while (cut.end > std::max(end, cut.first)) let_go(cut.table[--cut.end]);
}

void WindowCache::release(std::size_t sequence, bool keeps_window) {
  if (!is_pooled()) return;
  Sequence& released = sequences_[sequence];
  for (std::size_t entry = released.first; entry < released.end; ++entry) {
    const auto is_in_window_of = [&](std::size_t position) {
      return first_kept_entry(position) <= entry && entry * kPageTokens < position;
    };
    if (keeps_window || std::ranges::any_of(released.kept_positions, is_in_window_of)) {
      slot(released.table[entry]).kept = true;
    }
  }
  release_before(released, released.end);
  released.kept_positions.clear();
}

void WindowCache::release_before(Sequence& sequence, std::size_t entry) {
  while (sequence.first < std::min(entry, sequence.end)) let_go(sequence.table[sequence.first++]);
}

void WindowCache::forget(Page owner) {
  const std::optional<Page> page = page_of(owner);
  if (!page) return;
  owned_[static_cast<std::size_t>(owner)].reset();
  Slot& freed = slot(*page);
  // At the front, so that a CPU's lazily mapped cache touches no more memory than it must.
  free_.splice(free_.begin(), idle_list(freed), freed.in_pool);
}

Page WindowCache::hold(Page owner) {
  const std::optional<Page> page = page_of(owner);
  if (!page) return allocate(owner);
  Slot& held = slot(*page);
  if (held.holders++ == 0) in_use_.splice(in_use_.end(), idle_list(held), held.in_pool);
  return *page;
}

Page WindowCache::allocate(Page owner) {
  if (free_.empty()) {
    const Pages& idle = passed_.empty() ? kept_ : passed_;
    if (idle.empty()) fail("every window page is in use");
    forget(slot(idle.front()).owner);
  }
  const Page page = free_.front();
  in_use_.splice(in_use_.end(), free_, free_.begin());
  slot(page) = {.owner = owner, .holders = 1, .in_pool = slot(page).in_pool};
  owned_[static_cast<std::size_t>(owner)] = page;
  return page;
}

void WindowCache::let_go(Page page) {
  Slot& released = slot(page);
  if (--released.holders > 0) return;
  Pages& idle = idle_list(released);
  idle.splice(idle.end(), in_use_, released.in_pool);
}

}  // namespace thinbit
