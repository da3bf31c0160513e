#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "engine/page_pool.h"
#include "engine/request.h"
#include "model/backend.h"

namespace thinbit {

/// What a back end must be told before a newly admitted request's first batch. The spans last until
/// the next call of the scheduler.
struct Admission {
  std::size_t sequence = 0;
  std::size_t first_token = 0;
  std::span<const TokenId> tokens;
  std::size_t first_page = 0;
  std::span<const std::int32_t> pages;  ///< empty if the page table is long enough
  std::optional<Sampling> sampling;     ///< absent if the sequence already has these settings
  bool restores_state = false;          ///< the sequence's saved state, which stands at first_token
};

/// Decides which request gets which sequence and pages, and which rows make up each batch. It
/// handles integers only, and plans a batch without knowing what the one before it sampled.
///
/// Requests are admitted in order of arrival, each with all the pages that it may come to need, so
/// decoding needs no upload and cannot run out. A sequence keeps its cache when its request ends,
/// and the next prompt that starts the same way continues it.
///
/// A recurrent state cannot be rewound. Such a sequence is continued only from where its state
/// stands, rows in flight included, or from the one place where it was last saved.
///
/// A batch holds chunks of prompts, each as one run of consecutive rows, and then the rows that
/// decode, in order of admission.
class Scheduler {
 public:
  Scheduler(const Capacity& capacity, bool recurrent);

  /// Queues a request whose prompt fits the context. Fails if it could never be given its pages.
  RequestId add(Request request);
  /// Ends a request, unless it has ended already. Its rows in flight will be ignored.
  std::optional<Event> cancel(RequestId id);

  /// Starts the oldest waiting request, if there is room for it.
  std::optional<Admission> admit();
  /// A sequence whose state must be saved before the next batch is planned; each is named once.
  std::optional<std::size_t> next_save();
  /// The next batch, if there is work and fewer than kMaxBatchesInFlight are unrecorded.
  std::optional<Batch> plan();
  /// Takes what the oldest unrecorded batch sampled, and appends what that means to `events`.
  void record(std::span<const TokenId> sampled, std::vector<Event>& events);

  /// The positions of a request that recorded batches have computed; 0 unless it is running.
  [[nodiscard]] std::size_t progress(RequestId id) const;
  [[nodiscard]] std::size_t in_flight() const { return planned_ - recorded_; }
  [[nodiscard]] bool busy() const {
    return !waiting_.empty() || !running_.empty() || in_flight() > 0;
  }

 private:
  struct Job {
    RequestId id = 0;
    Request request;
    std::size_t positions = 0;  // how many it computes if nothing ends it early
    std::size_t reused = 0;
    std::size_t save_at = 0;  // where its recurrent state is yet to be saved, or 0
  };

  struct Sequence {
    std::vector<TokenId> tokens;  // those that the host has seen
    std::size_t computed = 0;     // positions that have been planned; may be ahead of `tokens`
    std::size_t saved = 0;        // of those, the ones that its saved state has taken in
    PageTable pages;
    std::optional<Sampling> sampling;
    Job job;  // the current one, or the last
    bool running = false;

    void forget() { computed = saved = 0; }

    /// The prompt's positions that are yet to be planned.
    [[nodiscard]] std::size_t prompt_left() const {
      return job.request.prompt.size() - std::min(computed, job.request.prompt.size());
    }
  };

  struct Output {
    Row row;
    RequestId request;
  };

  struct Plan {
    std::vector<Row> rows;
    std::vector<Output> outputs;
  };

  [[nodiscard]] std::size_t reusable(const Sequence& sequence, const Request& request) const;
  [[nodiscard]] std::optional<std::size_t> best_idle_sequence(const Request& request) const;
  bool make_room(const Sequence& sequence, std::size_t pages);
  [[nodiscard]] std::optional<std::size_t> sequence_of(RequestId id) const;
  Row next_row(std::size_t index);
  void plan_prompts(Plan& plan);
  Event accept(std::size_t index, TokenId token);
  void stop(std::size_t index);

  Capacity capacity_;
  bool recurrent_;
  PagePool pool_;
  std::vector<Sequence> sequences_;
  std::deque<Job> waiting_;
  std::vector<std::size_t> running_;  // sequences, in order of admission
  std::array<Plan, kMaxBatchesInFlight> plans_;
  std::size_t planned_ = 0;
  std::size_t recorded_ = 0;
  RequestId last_id_ = 0;
};

}  // namespace thinbit
