#include "engine/cache/prefix_cache.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/portable.h"

namespace thinbit {

PrefixCache::PrefixCache(std::size_t pages, std::size_t snapshots, bool recurrent,
                         WindowCache windows)
    : recurrent_(recurrent),
      nodes_(pages + 1),
      snapshots_(recurrent ? snapshots : 0),
      windows_(std::move(windows)) {
  for (Page page = 0; page < root(); ++page) {
    node(page).in_pool = free_.insert(free_.end(), page);
    node(page).among_siblings = detached_.insert(detached_.end(), page);
  }
}

// Siblings may hold the same tokens, if both were computed, so every matching branch is followed.
PrefixCache::Match PrefixCache::find(const CacheScope& scope, std::span<const TokenId> tokens,
                                     std::size_t limit) const {
  struct Branch {
    Page page;
    std::size_t first_windowed;  // from this entry of its table on, all have window pages
  };
  Match best;
  for (std::vector<Branch> parents{{root(), 0}}; !parents.empty();) {
    const Branch parent = parents.back();
    parents.pop_back();
    for (const Page page : node(parent.page).children) {
      const Node& child = node(page);
      if (child.scope != scope) continue;
      const std::span held(child.tokens.data(), child.length);
      const auto common = static_cast<std::size_t>(
          std::ranges::mismatch(held, tokens.subspan(child.start)).in1 - held.begin());
      if (common == 0) continue;
      best.matched = std::max(best.matched, child.start + common);
      const std::size_t first_windowed =
          windows_.has(page) ? parent.first_windowed : (child.start / kPageTokens) + 1;
      if (child.start < limit) {
        consider(page, std::min(child.start + common, limit), first_windowed, best);
      }
      if (common == kPageTokens) parents.push_back({page, first_windowed});
    }
  }
  return best;
}

void PrefixCache::consider(Page page, std::size_t most, std::size_t first_windowed,
                           Match& best) const {
  const auto proposal = [&](std::size_t length, std::optional<std::size_t> slot) {
    if (length > best.reusable && length <= most &&
        windows_.first_entry(length) >= first_windowed) {
      best = {best.matched, length, page, slot};
    }
  };
  if (!recurrent_) proposal(most, std::nullopt);
  for (std::size_t slot = 0; slot < snapshots_.size(); ++slot) {
    if (snapshots_[slot].page == page) proposal(snapshots_[slot].length, slot);
  }
}

Page PrefixCache::last_whole_page(const Match& match) const {
  if (match.reusable == 0) return root();
  return match.reusable % kPageTokens == 0 ? match.page : node(match.page).parent;
}

std::size_t PrefixCache::pages_shared(const Match& match) const {
  std::size_t shared = 0;
  for (Page page = last_whole_page(match); page != root(); page = node(page).parent) {
    if (node(page).holders > 0) ++shared;
  }
  return shared;
}

std::optional<Page> PrefixCache::adopt(const Match& match, PageTable& table) {
  if (match.snapshot) snapshots_[*match.snapshot].last_used = ++clock_;
  for (Page page = last_whole_page(match); page != root(); page = node(page).parent) {
    hold(page);
    table.push_back(page);
  }
  std::ranges::reverse(table);
  const std::size_t rest = match.reusable % kPageTokens;
  if (rest == 0) return std::nullopt;

  if (node(match.page).holders == 0 && node(match.page).length == rest) {
    hold(match.page);  // to go on from its end loses nothing
    table.push_back(match.page);
    return std::nullopt;
  }
  // The copy takes over the snapshots that it covers: it will outlive the original, which may even
  // be the page that is evicted to make it.
  const auto tokens = node(match.page).tokens;
  const CacheScope scope = node(match.page).scope;
  move_snapshots(match.page, root(), match.reusable);
  append_new(table);
  move_snapshots(root(), table.back(), match.reusable);
  node(table.back()).tokens = tokens;
  node(table.back()).scope = scope;
  node(table.back()).length = rest;
  return table.back() == match.page ? std::nullopt : std::optional(match.page);
}

void PrefixCache::resize(PageTable& table, std::size_t size) {
  while (table.size() < size) append_new(table);
  for (; table.size() > size; table.pop_back()) release(table.back());
}

void PrefixCache::publish(const PageTable& table, const CacheScope& scope,
                          std::span<const TokenId> tokens) {
  for (std::size_t index = ceil_div(tokens.size(), kPageTokens); index > 0; --index) {
    Node& page = node(table[index - 1]);
    if (page.length == kPageTokens) return;
    page.scope = scope;
    page.length = std::min(kPageTokens, tokens.size() - page.start);
    std::ranges::copy(tokens.subspan(page.start, page.length), page.tokens.begin());
  }
}

void PrefixCache::discard(const PageTable& table) {
  for (const Page page : table) forget(page);
}

std::optional<std::size_t> PrefixCache::add_snapshot(const PageTable& table, std::size_t length) {
  if (snapshots_.empty()) return std::nullopt;
  const Snapshot added{table[(length - 1) / kPageTokens], length, ++clock_};
  for (Snapshot& old : snapshots_) {
    if (old.page != added.page || old.length != length) continue;
    old = added;
    return std::nullopt;
  }
  const auto slot = std::ranges::min_element(snapshots_, {}, &Snapshot::last_used);
  *slot = added;
  return static_cast<std::size_t>(slot - snapshots_.begin());
}

std::size_t PrefixCache::snapshots() const {
  return static_cast<std::size_t>(
      std::ranges::count_if(snapshots_, [](const Snapshot& slot) { return slot.length > 0; }));
}

void PrefixCache::append_new(PageTable& table) {
  if (available() == 0) fail("every KV page is in use");
  if (free_.empty()) evict(cached_.front());
  const Page page = free_.front();
  Node& added = node(page);
  added.parent = table.empty() ? root() : table.back();
  added.start = table.size() * kPageTokens;
  added.holders = 1;
  Pages& siblings = node(added.parent).children;
  siblings.splice(siblings.begin(), detached_, added.among_siblings);
  in_use_.splice(in_use_.end(), free_, added.in_pool);
  table.push_back(page);
}

void PrefixCache::hold(Page page) {
  if (node(page).holders++ == 0) in_use_.splice(in_use_.end(), cached_, node(page).in_pool);
}

void PrefixCache::release(Page page) {
  Node& released = node(page);
  if (--released.holders > 0) return;
  cached_.splice(cached_.end(), in_use_, released.in_pool);
  if (released.length == 0 && released.children.empty()) evict(page);
}

void PrefixCache::evict(Page page) {
  forget(page);
  windows_.forget(page);
  const Node& leaf = node(page);
  detached_.splice(detached_.end(), node(leaf.parent).children, leaf.among_siblings);
  // At the front, so that a CPU's lazily mapped cache touches no more memory than it must.
  free_.splice(free_.begin(), cached_, leaf.in_pool);
}

void PrefixCache::forget(Page page) {
  node(page).length = 0;
  for (Snapshot& snapshot : snapshots_) {
    if (snapshot.page == page) snapshot = {};
  }
}

void PrefixCache::move_snapshots(Page from, Page to, std::size_t longest) {
  for (Snapshot& snapshot : snapshots_) {
    if (snapshot.page == from && snapshot.length <= longest) snapshot.page = to;
  }
}

}  // namespace thinbit
