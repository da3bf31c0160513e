#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/timing_samples.h"

namespace thinbit {

/// What a Drafter is taken to cost until that has been measured.
struct DrafterCosts {
  double step = 0.1;         ///< the cost of drafting one token, in plain decode steps
  double rows_per_step = 4;  ///< rows of a backlog that take as long as drafting one token
};

/// What the work of speculation has been measured to cost. The unit is a plain decode step of the
/// same streams, because that ratio changes far less with the depth of the context than times do.
class StepCosts {
 public:
  /// Keeps the costs of batches of up to `most_rows`.
  StepCosts(std::size_t most_rows, DrafterCosts guessed);

  void record_plain(std::size_t streams, double seconds);
  // These three count only while knows_plain.
  void record_verify(std::size_t streams, std::size_t rows, double seconds);
  void record_draft_step(std::size_t streams, double seconds);
  void record_catch_up_row(std::size_t streams, double seconds);
  /// Drops the times of plain steps, once the contexts have changed.
  void forget_plain();

  /// Whether plain steps have been timed often and lately enough to be the unit.
  [[nodiscard]] bool knows_plain(std::size_t streams) const;
  /// The cost of a batch that verifies drafts, with the wait for the host that follows it. A size
  /// not measured lately gets an optimistic guess, so that it is tried, but no less than
  /// `with_a_row_fewer`.
  [[nodiscard]] double verify(std::size_t streams, std::size_t rows, double with_a_row_fewer) const;
  /// The cost of one token from a Drafter, for each stream.
  [[nodiscard]] double draft_step(std::size_t streams) const;
  /// The cost of one row of a Drafter's backlog.
  [[nodiscard]] double catch_up_row(std::size_t streams) const;

 private:
  struct Streams {
    TimingSamples plain;  ///< in seconds
    TimingSamples draft_step;
    TimingSamples catch_up_row;
    std::vector<TimingSamples> verifies;  ///< by rows
  };

  void record(TimingSamples& samples, std::size_t streams, double seconds) const;
  [[nodiscard]] std::optional<double> plain(std::size_t streams) const;

  DrafterCosts guessed_;
  std::vector<Streams> by_streams_;
  std::uint64_t batches_ = 0;
};

}  // namespace thinbit
