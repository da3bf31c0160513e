#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "engine/timing_samples.h"

namespace thinbit {

/// Keeps the total speed from falling as streams are added. A GPU's kernels take rows in powers of
/// two, so a step of 17 costs nearly as much as one of 32. If steps of 16 are measured to give more
/// tokens a second, the streams take turns to sit one out, and each of them gets faster.
class StreamTurns {
 public:
  /// `clock` is in seconds.
  StreamTurns(std::size_t most_streams, std::function<double()> clock);

  /// How many streams the next decode step should have, of so many that are `ready`. A size that
  /// has not been timed lately is tried.
  [[nodiscard]] std::size_t step_size(std::size_t ready) const;
  /// A batch has been collected, which was a decode step of so many `streams`; or 0 if it was not.
  void time_batch(std::size_t streams);

 private:
  std::function<double()> clock_;
  std::vector<TimingSamples> seconds_;  // by streams
  std::uint64_t batches_ = 0;
  double lap_start_ = 0;
};

}  // namespace thinbit
