#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "backend/batch.h"
#include "backend/image_span.h"
#include "backend/kv_type.h"
#include "backend/offload.h"
#include "base/error.h"
#include "base/token.h"
#include "model/model.h"
#include "model/sampling.h"

namespace thinbit {

/// What a back end allocates for, once.
struct Capacity {
  std::size_t sequences = 1;
  std::size_t context = 0;   ///< positions in one sequence
  std::size_t pages = 0;     ///< KV pages, shared by all sequences
  std::size_t rows = 64;     ///< in one batch
  std::size_t outputs = 64;  ///< rows of a batch that get logits; at most `rows`
  KvTypes kv_types;
  std::size_t snapshots = 0;  ///< slots for copies of a recurrent state, if the model has one
  /// On a GPU, PTQ1_0 and TQ1_0 weights stay in base 3: 18% smaller than in two bits, and slower.
  bool base3 = false;
  std::size_t drafts = 0;  ///< draft tokens for one sequence in a batch; at most kMaxDrafts

  /// The window pool: pages of their own, with a second page table for each sequence, for all the
  /// caches that have a sliding window. With 0 there is none, and they use `pages` as the others
  /// do.
  std::size_t window_pages = 0;
  std::size_t window = 0;  ///< Model::window, if there is a window pool
  /// Windows that the pool was sized to keep for the prefix cache. A back end ignores this.
  std::size_t cached_windows = 0;
  /// Rows that a memory plan leaves a batch, for an image that is seen whole. A back end ignores
  /// this.
  std::size_t least_rows = 0;

  Offload offload;  ///< the CPU ignores it

  [[nodiscard]] bool in_window_pool(const KvCache& cache) const {
    return window_pages > 0 && cache.window > 0;
  }
  /// The pages to allocate for `cache`.
  [[nodiscard]] std::size_t pages_of(const KvCache& cache) const {
    return in_window_pool(cache) ? window_pages : pages;
  }
};

struct MemoryUse {
  std::size_t weights = 0;
  std::size_t kv_cache = 0;
  std::size_t scratch = 0;
  std::size_t state = 0;  ///< recurrent, of all sequences and snapshots
  std::size_t expert_cache = 0;
  std::size_t host_weights = 0;  ///< beside a GPU's memory, and no part of the total

  [[nodiscard]] std::size_t total() const {
    return weights + kv_cache + scratch + state + expert_cache;
  }

  friend MemoryUse operator+(const MemoryUse& a, const MemoryUse& b) {
    return {a.weights + b.weights,           a.kv_cache + b.kv_cache,
            a.scratch + b.scratch,           a.state + b.state,
            a.expert_cache + b.expert_cache, a.host_weights + b.host_weights};
  }
};

/// Time spent in one kind of kernel since profiling began.
struct KernelTime {
  std::string name;
  std::size_t calls = 0;
  double seconds = 0;
  std::size_t bytes = 0;  ///< weights and cache that those calls had to read
};

/// Executes a Model. It holds each sequence's tokens, page table and sampling settings, so that a
/// batch can consume a token that the one before it has not produced yet. Calls take effect in the
/// order they are made; an argument outside the Capacity is an Error. One thread at a time.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// Where the work runs, for people: "CPU (AVX2, 8 threads)".
  [[nodiscard]] virtual std::string description() const = 0;
  [[nodiscard]] virtual MemoryUse memory_use() const = 0;
  /// The device's rated bytes per second, or 0 if unknown.
  [[nodiscard]] virtual double peak_bandwidth() const = 0;
  /// False if submit does the work itself, so that queueing ahead would only hold results back.
  [[nodiscard]] virtual bool is_asynchronous() const { return true; }
  /// In steps of up to so many rows, of streams or drafts, a row's bits do not depend on the
  /// others.
  [[nodiscard]] virtual std::size_t invariant_rows() const = 0;

  virtual void set_tokens(std::size_t sequence, std::size_t position,
                          std::span<const TokenId> tokens) = 0;
  /// Replaces the sequence's images, whose embeddings take the place of their tokens'. For
  /// attention that sees whole images, a row of a span must have the rest of it right behind it.
  virtual void set_images(std::size_t sequence, std::span<const ImageSpan> images) = 0;
  /// Sets the sequence's page table from entry `first` on. Entry i holds the positions from
  /// i * kPageTokens. A page's old contents are arbitrary, and never affect a result.
  virtual void set_pages(std::size_t sequence, std::size_t first,
                         std::span<const std::int32_t> pages) = 0;
  /// set_pages for the caches in the window pool. Their table is indexed in the same way, but may
  /// have gaps: a row reads no entry, and no page, that lies wholly below its window_start. Such an
  /// entry may be unset, or name a page that now holds something else.
  virtual void set_window_pages(std::size_t sequence, std::size_t first,
                                std::span<const std::int32_t> pages) = 0;
  virtual void set_sampling(std::size_t sequence, const Sampling& sampling) = 0;
  /// Replaces the sequence's biases with up to kMaxLogitBiases, each of a different token.
  virtual void set_biases(std::size_t sequence, std::span<const LogitBias> biases) = 0;
  /// Sets the tokens that end a repeat, for a sequence whose Sampling has DRY. They are a token
  /// mask, whose missing words are zero.
  virtual void set_breakers(std::size_t sequence, std::span<const std::uint32_t> mask) = 0;
  /// From now on the sequence samples only the tokens of `mask` (see base/token_constraint.h),
  /// which has at least one. An empty span allows all again. Further masks may follow in the span,
  /// one for the row of each draft in turn; rows past the last mask allow all.
  virtual void set_mask(std::size_t sequence, std::span<const std::uint32_t> mask) = 0;
  /// Copies one page of the KV cache over another, in every cache outside the window pool.
  virtual void copy_page(std::size_t from, std::size_t to) = 0;
  /// Copies one page of the window pool over another, in every cache of that pool.
  virtual void copy_window_page(std::size_t from, std::size_t to) = 0;

  /// Queues a batch, and may return before it has run. At most kMaxBatchesInFlight may be
  /// uncollected.
  virtual void submit(const Batch& batch) = 0;
  /// Waits for the oldest uncollected batch. Returns one token for each output row if the batch
  /// sampled, else nothing; the span lasts until the next call of collect.
  virtual std::span<const TokenId> collect() = 0;
  /// The log probabilities at a token that collect has just returned, before the next submit. They
  /// mean something only if the sequence's Sampling asked for them and its logits were finite.
  [[nodiscard]] virtual Logprobs logprobs(std::size_t output) const = 0;

  /// Moves a recurrent state on over the first `count` drafts of the sequence's latest batch, by
  /// replaying what that batch logged. Without this call, which may come once, none is accepted.
  /// Other models need nothing done: what the KV cache holds past a position never affects it.
  virtual void accept_drafts(std::size_t sequence, std::size_t count) = 0;

  /// Queues the filling of the draft layer's KV cache, which there is no need to collect. Sources
  /// are rows of the latest Batch, whose buffers this overwrites.
  virtual void feed_draft_layer(const DraftBatch& batch) = 0;
  /// Submits rows of different sequences that all sample from the draft layer. Sources are
  /// rows of the last such batch or of the last Batch that was fed, whichever came later.
  virtual void submit_to_draft_layer(const DraftBatch& batch) = 0;

  /// Copies a sequence's recurrent state into one of the Capacity's slots, on the device.
  virtual void save_snapshot(std::size_t sequence, std::size_t slot) = 0;
  /// The reverse, after which the sequence continues where the saved one stood.
  virtual void load_snapshot(std::size_t sequence, std::size_t slot) = 0;

  /// Copies a sequence's recurrent state, after all submitted batches. It is Model::state_bytes
  /// long and the same on every back end: each RecurrentCache in turn, laid out as its step
  /// says. The KV cache is no part of it.
  virtual void save_state(std::size_t sequence, std::span<std::byte> state) = 0;
  /// The reverse, after which the sequence continues at `position`. The caller may free `state` as
  /// soon as this returns.
  virtual void restore_state(std::size_t sequence, std::size_t position,
                             std::span<const std::byte> state) = 0;

  /// Copies the start of one row of a buffer, after all submitted batches. Rows are numbered as in
  /// the batch, but row i of the logits belongs to its i-th output. Sampling leaves them biased
  /// and penalised, with masked ones at minus infinity.
  virtual void read(BufferId buffer, std::size_t row, std::span<float> values) = 0;
  /// The reverse, with which tests and `doctor` feed a single step.
  virtual void write(BufferId buffer, std::size_t row, std::span<const float> values) = 0;
  /// read() of the leading rows, and write() of the rows from `first` on, each of which has `width`
  /// of the `values`. What follows those in a written row is lost.
  virtual void read_rows(BufferId buffer, std::size_t width, std::span<float> values) {
    for (std::size_t row = 0; row * width < values.size(); ++row)
      read(buffer, row, values.subspan(row * width, width));
  }
  virtual void write_rows(BufferId buffer, std::size_t first, std::size_t width,
                          std::span<const float> values) {
    for (std::size_t row = 0; row * width < values.size(); ++row)
      write(buffer, first + row, values.subspan(row * width, width));
  }

  /// The experts' weights that all submitted batches have read, by Experts::expert_bytes. A batch
  /// counts an expert each time that it fetches it.
  [[nodiscard]] virtual std::uint64_t expert_bytes_read() = 0;
  /// What has been done so far with weights in host memory. It does not wait for the device.
  [[nodiscard]] virtual OffloadCounters offload_counters() const { return {}; }

  /// Times every kernel until stop_profile, which slows the work down.
  virtual void start_profile() = 0;
  virtual std::vector<KernelTime> stop_profile() = 0;
};

}  // namespace thinbit
