#include "engine/stream_turns.h"

#include <bit>
#include <utility>

namespace thinbit {

StreamTurns::StreamTurns(std::size_t most_streams, std::function<double()> clock)
    : clock_(std::move(clock)), seconds_(most_streams + 1) {}

void StreamTurns::time_batch(std::size_t streams) {
  const double now = clock_();
  const double seconds = now - std::exchange(lap_start_, now);
  ++batches_;
  if (streams > 0) seconds_[streams].add(seconds, batches_, kPlainLifetime);
}

std::size_t StreamTurns::step_size(std::size_t ready) const {
  const std::size_t fewer = std::bit_floor(ready);
  // From 1.5 times the smaller size, the whole step is taken to be faster, and is not compared.
  if (fewer == ready || 2 * ready >= 3 * fewer) return ready;
  const auto all = seconds_[ready].value(kLeastPlainSamples, batches_, kPlainLifetime);
  const auto some = seconds_[fewer].value(kLeastPlainSamples, batches_, kPlainLifetime);
  if (!all) return ready;
  if (!some) return fewer;
  return *some * static_cast<double>(ready) < *all * static_cast<double>(fewer) ? fewer : ready;
}

}  // namespace thinbit
