#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace thinbit {

/// A low quantile of the latest samples. First uses are slow, other programs take the processor,
/// and a batch that has waited to be collected seems to take no time.
class TimingSamples {
 public:
  /// Samples from more than `lifetime` batches before `now` are forgotten first.
  void add(double sample, std::uint64_t now, std::uint64_t lifetime) {
    if (now - last_added_ > lifetime) count_ = 0;
    last_added_ = now;
    latest_[count_++ % latest_.size()] = static_cast<float>(sample);
    auto sorted = latest_;
    const std::span known = std::span(sorted).first(std::min(count_, sorted.size()));
    const auto quantile = known.begin() + ((std::ssize(known) - 1) / 3);
    std::ranges::nth_element(known, quantile);
    value_ = *quantile;
  }

  /// Nothing unless there are `least`, of which the last is within `lifetime` of `now`.
  [[nodiscard]] std::optional<double> value(std::size_t least, std::uint64_t now,
                                            std::uint64_t lifetime) const {
    if (count_ < least || now - last_added_ > lifetime) return std::nullopt;
    return value_;
  }

 private:
  std::array<float, 7> latest_{};
  std::size_t count_ = 0;
  float value_ = 0;
  std::uint64_t last_added_ = 0;
};

/// On a GPU each of the two batches in flight may have a graph to record first.
inline constexpr std::size_t kLeastPlainSamples = 4;
/// In batches, since a plain decode step slows as its contexts grow.
inline constexpr std::uint64_t kPlainLifetime = 256;

}  // namespace thinbit
