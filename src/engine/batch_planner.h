#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "backend/backend.h"
#include "engine/job.h"
#include "engine/stream_turns.h"

namespace thinbit {

/// Chooses the rows of each batch, without knowing what the batch before it sampled.
///
/// A batch holds chunks of prompts, each as one run of consecutive rows, and then the rows that
/// sample, oldest request first.
class BatchPlanner {
 public:
  /// While replies are being written, prompts get a quarter of a batch, or this much if it is more.
  static constexpr std::size_t kLeastMixedRows = 256;

  explicit BatchPlanner(const Capacity& capacity);

  /// Moves the jobs on, and notes their rows in Job::in_flight[slot]. They must have the pages
  /// that they need. The batch lasts until the next call; there is none if no job can go on.
  std::optional<Batch> plan(Jobs& running, std::size_t slot, std::size_t most_prompt_rows,
                            const std::optional<StreamTurns>& turns);
  /// Plans a batch that verifies drafts: each job's last token, which is its `output`, and its
  /// drafts.
  Batch plan_verify(Jobs& running, std::size_t slot);

 private:
  void pause_all_but(std::size_t streams, std::size_t slot);
  void append(Job& job, std::size_t count);

  std::size_t max_rows_;
  std::size_t max_outputs_;
  std::vector<Job*> sampling_;
  std::vector<Row> rows_;
  std::uint64_t pauses_ = 0;
};

}  // namespace thinbit
