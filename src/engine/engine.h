#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/counters.h"
#include "engine/request.h"
#include "engine/scheduler.h"
#include "model/backend.h"

namespace thinbit {

/// The longest context of one sequence; positions are 32-bit.
inline constexpr std::size_t kMaxContext = std::size_t{1} << 24;

/// Room for every sequence to fill its context at once, and to get logits in every batch.
Capacity full_capacity(std::size_t sequences, std::size_t context, std::size_t rows = 64);

/// Generates tokens for any number of requests, batched together. One thread at a time.
class Engine {
 public:
  /// `backend` was made with `capacity`, outlives the engine, and gets no other work meanwhile.
  /// `state_bytes` is Model::state_bytes.
  Engine(Backend& backend, const Capacity& capacity, std::size_t vocabulary,
         std::size_t state_bytes);

  [[nodiscard]] bool is_recurrent() const { return state_bytes_ > 0; }

  /// Queues a request, or fails, leaving the others alone, if it is invalid.
  RequestId submit(Request request);
  /// Ends a request, unless it has ended already. The next step reports it.
  void cancel(RequestId id);

  /// How many of a running request's positions are known to be in the cache.
  [[nodiscard]] std::size_t progress(RequestId id) const { return scheduler_.progress(id); }

  /// Whether step() has anything left to do or report.
  [[nodiscard]] bool busy() const { return scheduler_.busy() || !pending_.empty(); }

  /// Readies a sequence for each waiting request that there is room for. step() begins with this.
  void admit();

  /// Queues batches until two are in flight, then waits for the older, so that the device works
  /// while the caller handles the events. They last until the next step. Decoding allocates
  /// nothing.
  std::span<const Event> step();

 private:
  void upload(const Admission& admission);
  void save_states();

  Backend* backend_;
  std::size_t context_;
  std::size_t vocabulary_;
  std::size_t state_bytes_;
  Scheduler scheduler_;
  std::vector<std::vector<std::byte>> saved_states_;  // for each sequence; empty until it saves
  std::vector<Event> pending_;
  std::vector<Event> reported_;
};

}  // namespace thinbit
