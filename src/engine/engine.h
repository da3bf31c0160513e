#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "engine/batch_planner.h"
#include "engine/counters.h"
#include "engine/masks.h"
#include "engine/request.h"
#include "engine/scheduler.h"
#include "engine/speculation/speculator.h"

namespace thinbit {

/// The longest context of one sequence; positions are 32-bit.
inline constexpr std::size_t kMaxContext = std::size_t{1} << 24;

/// Room for every sequence to fill its context at once, and to get logits in every batch.
Capacity full_capacity(std::size_t sequences, std::size_t context, std::size_t rows = 64);

/// Generates tokens for any number of requests, batched together. One thread at a time.
///
/// What goes wrong with one request ends it with an event. An exception from cancel, admit or step
/// is the device's, and fatal: the engine must not be used again.
class Engine {
 public:
  /// `backend` was made with `capacity`, outlives the engine, and gets no other work meanwhile.
  /// `state_bytes` is Model::state_bytes.
  Engine(Backend& backend, const Capacity& capacity, std::size_t vocabulary,
         std::size_t state_bytes, Speculation speculation = {},
         std::optional<StreamTurns> turns = {});

  [[nodiscard]] const Capacity& capacity() const { return capacity_; }
  [[nodiscard]] bool is_recurrent() const { return recurrent_; }

  /// Fails if a request is invalid. Any thread may call this at any time.
  void check(const Request& request) const;
  /// Checks a request and queues it. Ids are consecutive.
  RequestId submit(Request request);
  [[nodiscard]] RequestId next_id() const { return next_id_; }
  /// Ends a request, unless it has ended already. The next step reports it.
  void cancel(RequestId id);

  /// How many of a running request's positions are known to be in the cache.
  [[nodiscard]] std::size_t progress(RequestId id) const;
  [[nodiscard]] Counters counters() const;

  /// Whether step() has anything left to do or report.
  [[nodiscard]] bool busy() const;

  /// Readies a sequence for each waiting request that there is room for. step() begins with this.
  void admit();

  /// Queues batches until two are in flight, then waits for the older, so that the device works
  /// while the caller handles the events. They last until the next step. Decoding allocates
  /// nothing. A batch that verifies drafts is alone in flight, since it decides what follows it.
  std::span<const Event> step();

 private:
  [[nodiscard]] std::size_t positions_of(const Request& request) const;
  [[nodiscard]] std::size_t in_flight() const { return submitted_ - collected_; }
  bool speculate();
  bool submit_batch();
  void launch(const Batch& batch);
  void force_token(const Job& job, std::size_t slot);
  void apply_constraint(Job& job);
  void time_batch(std::size_t slot);
  void collect_batch();
  void accept_drafts(Job& job, std::span<const TokenId> sampled, std::size_t output);
  void accept(Job& job, TokenId token, std::size_t output);
  Event& report(const Job& job);
  void report_end(Job& job, Finish finish, std::string error = {});
  void release_if_ended(const Job& job);

  Backend* backend_;
  Capacity capacity_;
  std::size_t vocabulary_;
  bool recurrent_;
  Scheduler scheduler_;
  BatchPlanner planner_;
  std::optional<StreamTurns> turns_;
  Masks masks_;
  std::optional<Speculator> speculator_;
  std::array<Batch, kMaxBatchesInFlight> batches_;  // those in flight; only the latest has its rows
  std::vector<Event> pending_;
  std::vector<Event> reported_;
  RequestId next_id_ = 1;
  std::uint64_t submitted_ = 0;
  std::uint64_t collected_ = 0;
  std::uint64_t rows_ = 0;
  std::uint64_t generated_ = 0;
  std::uint64_t drafted_ = 0;
  std::uint64_t accepted_ = 0;
};

}  // namespace thinbit
