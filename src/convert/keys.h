#pragma once

#include <cstddef>
#include <filesystem>
#include <vector>

#include "convert/plan.h"
#include "model/hyperparameters.h"

// The metadata that stands in a GGUF file for the JSON files of a Hugging Face folder.

namespace thinbit::convert {

void add_model_keys(const Hyperparameters& h, Plan& plan);

/// What GGUF holds as a tensor in place of Llama 3's RoPE scaling; empty for any other kind.
std::vector<float> rope_divisors(const RopeSettings& rope);

/// `vocabulary` is the number of rows in the embedding table.
void add_tokenizer_keys(const std::filesystem::path& folder, std::size_t vocabulary, Plan& plan);

}  // namespace thinbit::convert
