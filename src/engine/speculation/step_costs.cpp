#include "engine/speculation/step_costs.h"

#include <algorithm>

namespace thinbit {
namespace {

// On a GPU each of the two batches in flight may have a graph to record first.
constexpr std::size_t kLeastSamples = 3;

// In batches. Measuring again takes about 1% of that time, at worst.
constexpr std::uint64_t kLifetime = 2048;

/// A guess, from the cheap end of what devices do.
constexpr double kCostOfADraftEach = 0.1;

}  // namespace

StepCosts::StepCosts(std::size_t most_rows, DrafterCosts guessed)
    : guessed_(guessed),
      by_streams_(most_rows + 1, {.verifies = std::vector<TimingSamples>(most_rows + 1)}) {}

void StepCosts::record_plain(std::size_t streams, double seconds) {
  ++batches_;
  if (streams < by_streams_.size())
    by_streams_[streams].plain.add(seconds, batches_, kPlainLifetime);
}

void StepCosts::record_verify(std::size_t streams, std::size_t rows, double seconds) {
  record(by_streams_[streams].verifies[rows], streams, seconds);
  ++batches_;
}

void StepCosts::record_draft_step(std::size_t streams, double seconds) {
  record(by_streams_[streams].draft_step, streams, seconds);
}

void StepCosts::record_catch_up_row(std::size_t streams, double seconds) {
  record(by_streams_[streams].catch_up_row, streams, seconds);
}

void StepCosts::record(TimingSamples& samples, std::size_t streams, double seconds) const {
  if (const auto unit = plain(streams); unit > 0) samples.add(seconds / *unit, batches_, kLifetime);
}

void StepCosts::forget_plain() {
  for (Streams& streams : by_streams_) streams.plain = {};
}

std::optional<double> StepCosts::plain(std::size_t streams) const {
  return by_streams_[streams].plain.value(kLeastPlainSamples, batches_, kPlainLifetime);
}

bool StepCosts::knows_plain(std::size_t streams) const { return plain(streams).has_value(); }

double StepCosts::verify(std::size_t streams, std::size_t rows, double with_a_row_fewer) const {
  const double drafts_each = static_cast<double>(rows - streams) / static_cast<double>(streams);
  return by_streams_[streams]
      .verifies[rows]
      .value(kLeastSamples, batches_, kLifetime)
      .value_or(std::max(with_a_row_fewer, 1 + (kCostOfADraftEach * drafts_each)));
}

double StepCosts::draft_step(std::size_t streams) const {
  return by_streams_[streams]
      .draft_step.value(kLeastSamples, batches_, kLifetime)
      .value_or(guessed_.step);
}

double StepCosts::catch_up_row(std::size_t streams) const {
  return by_streams_[streams]
      .catch_up_row.value(1, batches_, kLifetime)
      .value_or(draft_step(streams) / guessed_.rows_per_step);
}

}  // namespace thinbit
