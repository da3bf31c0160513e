#include "engine/stream_turns.h"

#include <bit>
#include <utility>

namespace thinbit {

StreamTurns::StreamTurns(std::size_t most_streams, std::function<double()> clock)
    : clock_(std::move(clock)), seconds_(most_streams + 1) {}

StreamTurns::Pause StreamTurns::next_step(std::size_t ready) {
  const std::size_t count = ready - best_size(ready);
  if (count == 0) return {};
  const std::size_t first = next_to_pause_ % ready;
  next_to_pause_ = first + count;
  return {first, count};
}

void StreamTurns::time_batch(std::size_t streams) {
  const double now = clock_();
  const double seconds = now - std::exchange(lap_start_, now);
  ++batches_;
  if (streams > 0) seconds_[streams].add(seconds, batches_, kPlainLifetime);
}

/// A size that has not been timed lately is tried.
std::size_t StreamTurns::best_size(std::size_t ready) const {
  const std::size_t fewer = std::bit_floor(ready);
  if (fewer == ready || 2 * ready >= 3 * fewer) return ready;
  const auto all = seconds_[ready].value(kLeastPlainSamples, batches_, kPlainLifetime);
  const auto some = seconds_[fewer].value(kLeastPlainSamples, batches_, kPlainLifetime);
  if (!all) return ready;
  if (!some) return fewer;
  return *some * static_cast<double>(ready) < *all * static_cast<double>(fewer) ? fewer : ready;
}

}  // namespace thinbit
