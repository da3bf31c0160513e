#pragma once

#include <cstdint>

#include "cli/flags.h"
#include "model/sampling.h"

namespace thinbit::cli {

/// llama.cpp's flags for choosing tokens.
class SamplingFlags {
 public:
  explicit SamplingFlags(const Sampling& defaults) : sampling_(defaults) {}

  void declare(Flags& flags);

  /// Unless a seed was given, each call draws a new one.
  [[nodiscard]] Sampling sampling() const;

 private:
  Sampling sampling_;
  std::int64_t seed_ = -1;
};

}  // namespace thinbit::cli
