#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "text/tokenizer_spec.h"

struct pcre2_real_code_8;

namespace thinbit {

/// The pre-tokenizer: applies each rule in turn to the words that the one before it left.
class WordSplitter {
 public:
  explicit WordSplitter(std::span<const SplitRule> rules);

  /// `text` must be valid UTF-8. Joined, the words are the text.
  [[nodiscard]] std::vector<std::string_view> split(std::string_view text) const;

 private:
  std::vector<std::shared_ptr<const pcre2_real_code_8>> patterns_;
};

/// The rule that a regular expression from a tokenizer.json stands for. Only known ones are run:
/// another might mean something else to PCRE2, or take exponential time.
[[nodiscard]] std::optional<SplitRule> find_split_rule(std::string_view regex);

}  // namespace thinbit
