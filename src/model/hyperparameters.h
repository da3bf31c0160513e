#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "model/rope_settings.h"

namespace thinbit {

inline constexpr std::size_t kMaxLayers = 1024;
inline constexpr std::size_t kMaxHeads = 1024;
inline constexpr std::size_t kMaxWidth = std::size_t{1} << 18;
inline constexpr std::size_t kMaxVocabulary = std::size_t{1} << 22;
inline constexpr std::size_t kMaxTrainedContext = std::size_t{1} << 24;

/// What sets one family of decoders apart.
struct Architecture {
  std::string_view name;  ///< the same in GGUF and config.json
  bool needs_qkv_bias = false;
  bool has_qk_norm = false;
  /// llama.cpp's converter reorders the query and key rows of some families.
  Rope::Pairing gguf_pairing = Rope::Pairing::kHalves;
  /// For GGUF files from before there was a key for it; 0 where such files are not to be trusted.
  double default_rope_base = 0;
};

/// Fails, listing the supported ones, if there is none called `name`.
const Architecture& find_architecture(std::string_view name);

struct Hyperparameters {
  Architecture architecture;
  std::size_t layers = 0;
  std::size_t width = 0;
  std::size_t feed_forward = 0;
  std::size_t heads = 0;
  std::size_t kv_heads = 0;
  std::size_t head_size = 0;
  std::size_t vocabulary = 0;
  std::size_t trained_context = 0;
  bool tied_head = false;
  float norm_epsilon = 0;
  RopeSettings rope;
};

/// `value`, if it is between 1 and `limit`. Errors call it `name`.
std::size_t checked_dimension(std::string_view name, std::int64_t value, std::size_t limit);

/// `value`, if it is above 0 and within a float's range. Errors call it `name`.
double checked_positive(std::string_view name, double value);

}  // namespace thinbit
