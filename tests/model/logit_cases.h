#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "base/token.h"
#include "support/tiny_model.h"

namespace thinbit::test {

/// One model, described both ways. fixtures/logits.safetensors holds, under its name, the logits
/// that transformers computes from the Hugging Face folder.
struct LogitCase {
  std::string name;
  TinyModel model;
  std::map<std::string, std::string> config;  ///< added to config.json
  std::function<void(GgufWriter&)> add_keys;  ///< says the same in the GGUF file

  [[nodiscard]] GgufWriter gguf() const;
  [[nodiscard]] HfFolder hugging_face() const;
};

std::vector<LogitCase> architecture_cases();
std::vector<LogitCase> rope_cases();
std::vector<LogitCase> hybrid_cases();
/// Rounding must not flip an expert that matters, which tests/oracles/logits.py checks.
std::vector<LogitCase> expert_cases();
/// Gemma, gpt-oss, Mistral 3, Muse Glimmer and Maple, whose windows the probe leaves far behind.
/// Maple's logits are llama.cpp's, in fixtures/maple_logits.safetensors.
std::vector<LogitCase> family_cases();
/// Smaller ones, for which fixtures/converted/ holds what llama.cpp's converter wrote.
std::vector<LogitCase> converted_cases();
/// Their Hugging Face folders have the rotation folded into the matrices.
std::vector<LogitCase> rotation_cases();
/// One for each tensor type.
std::vector<LogitCase> type_cases();

/// The first position that RoPE turns, and one past both a KV page and the original context.
inline constexpr std::array<std::size_t, 2> kProbedPositions = {1, 69};

/// Reaches the last probed position.
std::vector<TokenId> probe_tokens();

}  // namespace thinbit::test
