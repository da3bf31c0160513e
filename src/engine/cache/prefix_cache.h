#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <vector>

#include "backend/batch.h"
#include "base/cache_scope.h"
#include "base/token.h"
#include "engine/cache/page_table.h"
#include "engine/cache/window_cache.h"

namespace thinbit {

/// Allocates KV pages to page tables, and remembers what each holds until it is needed for
/// something else. The pages form a tree, in which a page's parent is the one before it in its
/// table, so a prefix is found by comparing tokens from the root, among the pages of one scope. A
/// snapshot of a recurrent state belongs to the page with the last token that it has taken in. With
/// a window pool, a prefix is reusable only if the pages of its last window have window pages.
///
/// A page may be reallocated while a batch that uses it is in flight, because a back end runs its
/// work in order. Only find() allocates.
class PrefixCache {
 public:
  struct Match {
    std::size_t matched = 0;   ///< leading tokens whose keys and values are cached
    std::size_t reusable = 0;  ///< matched tokens that need not be computed
    Page page = 0;             ///< holds the last reusable token, if there is one
    std::optional<std::size_t> snapshot;
  };

  PrefixCache(std::size_t pages, std::size_t snapshots, bool recurrent, WindowCache windows);
  PrefixCache(PrefixCache&&) = default;  // a copy's iterators would point into the original

  /// The longest cached prefix of `tokens`, of which at most `limit` are to be reused.
  [[nodiscard]] Match find(const CacheScope& scope, std::span<const TokenId> tokens,
                           std::size_t limit) const;
  /// How many of the match's pages another table holds too, so that they take none of available().
  [[nodiscard]] std::size_t pages_shared(const Match& match) const;
  /// Fills an empty table with the match's pages. A last page that is to be continued cannot be
  /// shared: if a page is returned, the caller must copy it to table.back() at once.
  std::optional<Page> adopt(const Match& match, PageTable& table);

  /// Takes or returns pages at the end of `table` until it has `size`. Enough must be available.
  /// Free pages are taken first, then cached ones are evicted in LRU order.
  void resize(PageTable& table, std::size_t size);
  /// Records that the table's pages hold these tokens, or will once submitted batches have run.
  void publish(const PageTable& table, const CacheScope& scope, std::span<const TokenId> tokens);
  /// Makes sure that no prompt matches the table's pages.
  void discard(const PageTable& table);
  /// The slot to save a state in that has taken in `length` published tokens of the table, in place
  /// of the least recently used (LRU) snapshot. None if there is such a snapshot already.
  std::optional<std::size_t> add_snapshot(const PageTable& table, std::size_t length);

  /// A sequence must let go of a window page before its table returns the page's owner.
  [[nodiscard]] WindowCache& windows() { return windows_; }
  [[nodiscard]] const WindowCache& windows() const { return windows_; }

  [[nodiscard]] std::size_t pages_free() const { return free_.size(); }
  [[nodiscard]] std::size_t pages_cached() const { return cached_.size(); }
  [[nodiscard]] std::size_t pages_in_use() const { return in_use_.size(); }
  [[nodiscard]] std::size_t available() const { return pages_free() + pages_cached(); }
  [[nodiscard]] std::size_t snapshots() const;

 private:
  /// Pages move from list to list by splicing, which allocates nothing.
  using Pages = std::list<Page>;

  struct Node {
    std::array<TokenId, kPageTokens> tokens{};
    CacheScope scope{};
    std::size_t length = 0;
    std::size_t start = 0;  // the position of its first token
    std::size_t holders = 0;
    Page parent = 0;
    Pages children;
    Pages::iterator among_siblings;  // in its parent's children, or in detached_
    Pages::iterator in_pool;         // in free_, cached_ or in_use_
  };

  struct Snapshot {
    Page page = 0;
    std::size_t length = 0;       // the tokens it has taken in
    std::uint64_t last_used = 0;  // 0 if the slot is empty
  };

  [[nodiscard]] Node& node(Page page) { return nodes_[static_cast<std::size_t>(page)]; }
  [[nodiscard]] const Node& node(Page page) const { return nodes_[static_cast<std::size_t>(page)]; }
  [[nodiscard]] Page root() const { return static_cast<Page>(nodes_.size() - 1); }
  [[nodiscard]] Page last_whole_page(const Match& match) const;

  void consider(Page page, std::size_t most, std::size_t first_windowed, Match& best) const;
  void append_new(PageTable& table);
  void hold(Page page);
  void release(Page page);
  void evict(Page page);
  void forget(Page page);
  void move_snapshots(Page from, Page to, std::size_t longest);

  bool recurrent_;
  std::vector<Node> nodes_;  // one for each page, and then the root
  Pages free_;
  Pages cached_;  // in LRU order; tables release pages from their ends, so the first is a leaf
  Pages in_use_;
  Pages detached_;
  std::vector<Snapshot> snapshots_;
  std::uint64_t clock_ = 0;
  WindowCache windows_;
};

}  // namespace thinbit
