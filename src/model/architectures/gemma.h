#pragma once

#include <vector>

#include "model/blocks.h"
#include "model/importer.h"

// What Gemma 3 and 4 share, and the four norms that Muse Glimmer has too.
namespace thinbit::architectures {

inline constexpr std::size_t kGemmaSlidingPeriod = 6;

/// The scaled embedding. Refuses a file that states another activation than GELU.
Value embed_gemma(ModelBuilder& b);

/// Reads the activation, the cap on the logits and the sliding layers' RoPE.
void import_gemma_settings(const Importer& importer);

/// Rules for the norms before and after a layer's attention and feed-forward block.
std::vector<TensorRule> sandwich_norm_rules(const ValueMap& map);

}  // namespace thinbit::architectures
