#pragma once

#include "support/tiny_weights.h"

// How TinyModel writes Gemma, gpt-oss, Mistral 3, Muse Glimmer and Maple. The first two functions
// do nothing for other families.
namespace thinbit::test {

void add_family_keys(const TinyModel& model, GgufWriter& file);
void add_family_settings(const TinyModel& model, HfFolder& folder);

/// Adds a stack of matrices or biases, with gate and up interleaved, and transposed unless mxfp4.
void add_gpt_oss_experts(const Weight& stack, HfFolder& folder);

}  // namespace thinbit::test
