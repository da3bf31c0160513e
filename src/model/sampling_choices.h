#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "model/sampling.h"

namespace thinbit {

class Metadata;
struct MetadataWriter;

/// Where neither a user nor the model's maker has chosen.
inline constexpr Sampling kUsualSampling{
    .temperature = 0.8F, .top_k = 40, .top_p = 0.95F, .min_p = 0.05F};

/// The settings of a Sampling that a model's maker, or a user, has an opinion on.
struct SamplingChoices {
  std::optional<float> temperature;
  std::optional<std::int32_t> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repeat_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<std::int32_t> penalty_window;

  /// `base`, but for what is chosen here. The values are not checked.
  [[nodiscard]] Sampling over(Sampling base) const;

  /// As the flags that would choose the same: "--temp 0.6 --top-k 20". Empty if nothing is chosen.
  [[nodiscard]] std::string describe() const;
};

/// How a model's file says that it should be sampled.
struct SamplingDefaults {
  SamplingChoices choices;
  std::vector<std::string> unsupported;  ///< keys that turn on a sampler which thinbit lacks
};

/// From the keys general.sampling.*.
SamplingDefaults read_sampling_defaults(const Metadata& metadata);
/// From generation_config.json, if the folder has one.
SamplingDefaults read_sampling_defaults(const std::filesystem::path& folder);

/// GGUF has no keys for the presence and frequency penalties.
void write_sampling_defaults(const SamplingChoices& choices, MetadataWriter& metadata);

}  // namespace thinbit
