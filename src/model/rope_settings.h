#pragma once

#include <cstddef>
#include <string>
#include <variant>
#include <vector>

#include "model/model.h"

namespace thinbit {

struct ModelKeys;

/// The base of a file that states none, in llama.cpp and in `transformers`.
inline constexpr double kDefaultRopeBase = 10'000;

/// The GGUF tensor that stands for BandScaling, and for Gemma 4's proportional RoPE.
inline constexpr const char* kRopeDivisors = "rope_freqs.weight";
/// The divisor of a pair that does not turn.
inline constexpr float kStillPair = 1e30F;

struct NoScaling {};

/// Slows every pair down by `factor`.
struct LinearScaling {
  double factor = 1;
};

/// Slows down the pairs that turn fewer than `beta_slow` times over the original context, spares
/// those that turn more than `beta_fast` times, and blends the ones between by index.
struct YarnScaling {
  double factor = 1;
  std::size_t original_context = 0;
  double beta_fast = 32;
  double beta_slow = 1;
  double extrapolation = 1;  ///< how far fast pairs are spared; 0 makes this linear scaling
  bool truncate = true;      ///< whether the blend starts and ends at whole pairs
};

/// NTK-by-parts scaling: like YaRN, but it blends by the number of turns.
struct BandScaling {
  double factor = 1;
  std::size_t original_context = 0;
  double high_frequency_turns = 0;
  double low_frequency_turns = 0;
};

using RopeScaling = std::variant<NoScaling, LinearScaling, YarnScaling, BandScaling>;

/// RoPE as model files describe it.
struct RopeSettings {
  Rope::Pairing pairing = Rope::Pairing::kHalves;
  std::size_t dimensions = 0;  ///< how many of each head are rotated
  double base = 0;
  RopeScaling scaling;
  std::vector<float> divisors;  ///< empty, or one for each pair, from kRopeDivisors
  double mscale = 1;
};

/// The positions that a model knew before its RoPE was scaled, from GGUF's keys.
std::size_t original_context(const ModelKeys& keys);

/// From GGUF's rope.* keys, which say nothing of the pairing or the divisors.
RopeSettings read_rope(const ModelKeys& keys, std::size_t head_size);

/// What YaRN multiplies cosine and sine by, unless the file says otherwise.
double yarn_mscale(double factor, double weight = 1);

/// Fails if the settings give a frequency or a mscale that is not positive and finite.
Rope make_rope(const RopeSettings& settings);

/// "base 1000000, 128 dimensions, YaRN x4 from 8192 positions, magnitude 1.139"
std::string describe(const RopeSettings& settings);

}  // namespace thinbit
