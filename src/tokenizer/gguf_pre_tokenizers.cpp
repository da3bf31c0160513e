// What the names in tokenizer.ggml.pre stand for.

#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "formats/diagnostics.h"
#include "tokenizer/tokenizer_spec.h"

namespace thinbit {
namespace {

struct NamedPreTokenizer {
  std::vector<std::string_view> names;  ///< `convert` writes the first
  std::vector<SplitRule> rules;
  bool ignore_merges = false;
  bool add_bos = false;
  bool nfc = false;
};

std::vector<NamedPreTokenizer> named_pre_tokenizers() {
  using enum SplitRule;
  return {
      {{"gpt-2", "mpt", "olmo"}, {kGpt2}},
      {{"smollm", "refact", "starcoder", "command-r"}, {kEachDigit, kGpt2}},
      // Older files have no key for NFC, but Qwen's own tokenizer does it, so the models expect it.
      {.names = {"qwen2", "deepseek-r1-qwen"}, .rules = {kQwen2}, .nfc = true},
      {.names = {"qwen35"}, .rules = {kQwen35}, .nfc = true},
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3"},
       .rules = {kLlama3},
       .ignore_merges = true,
       .add_bos = true},
      {.names = {"glm4"}, .rules = {kLlama3}, .ignore_merges = true},
      {{"dbrx", "smaug-bpe"}, {kLlama3}},
      {.names = {"tekken", "pixtral"}, .rules = {kTekken}, .ignore_merges = true, .add_bos = true},
      {{"gpt-4o", "llama4"}, {kGpt4o}},
      {{"falcon"}, {kPunctuationAndOperators, kGpt2, kThreeDigits}},
      {{"deepseek-coder"}, {kEachLineBreak, kLetters, kPunctuation, kEastAsian, kEachDigit}},
  };
}

}  // namespace

void apply_gguf_pre_tokenizer(std::string_view name, TokenizerSpec& spec) {
  std::vector<std::string_view> known;
  for (const auto& [names, rules, ignore_merges, add_bos, nfc] : named_pre_tokenizers()) {
    known.insert(known.end(), names.begin(), names.end());
    if (std::ranges::count(names, name) == 0) continue;
    spec.split_rules = rules;
    spec.ignore_merges = ignore_merges;
    spec.add_bos = add_bos;
    spec.nfc = nfc;
    return;
  }
  fail("the pre-tokenizer '{}' (tokenizer.ggml.pre) is not supported; these are: {}",
       printable(name), fmt::join(known, ", "));
}

std::optional<std::string_view> gguf_pre_tokenizer_name(const TokenizerSpec& spec) {
  std::optional<std::string_view> nearest;
  for (const NamedPreTokenizer& named : named_pre_tokenizers()) {
    if (named.rules != spec.split_rules) continue;
    if (named.ignore_merges == spec.ignore_merges) return named.names.front();
    nearest = nearest.value_or(named.names.front());
  }
  return nearest;
}

}  // namespace thinbit
