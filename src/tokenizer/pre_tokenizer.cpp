#include "tokenizer/pre_tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/text_range.h"

namespace thinbit {
namespace {

struct KnownRegex {
  SplitRule rule;
  std::string_view regex;
};

// As tokenizer.json files write them.
constexpr auto kKnownRegexes = std::to_array<KnownRegex>({
    {SplitRule::kGpt2,
     R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"},
    {SplitRule::kQwen2, R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                        R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {SplitRule::kQwen35, R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
                         R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {SplitRule::kLlama3, R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                         R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {SplitRule::kTekken,
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
     R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
     R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {SplitRule::kGpt4o,
     R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
     R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
     R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
     R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)"},
    {SplitRule::kLines, R"([^\n]+|\n+)"},
    {SplitRule::kEachDigit, R"(\p{N})"},
    {SplitRule::kThreeDigits, "[0-9][0-9][0-9]"},
    {SplitRule::kEachLineBreak, "[\r\n]"},
    {SplitRule::kLetters, R"(\s?\p{L}+)"},
    {SplitRule::kPunctuation, R"(\s?\p{P}+)"},
    {SplitRule::kPunctuationAndOperators, R"([\p{P}$+<=>^~|`]+)"},
    {SplitRule::kEastAsian, "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"},
    {SplitRule::kBeforeSpace, "[ ▁][^ ▁]*"},
});

// PCRE2's \s takes in U+180E, which Unicode does not count as white space, so it is spelled out.
std::string with_unicode_spaces(std::string_view regex) {
  using Rewrite = std::pair<std::string_view, std::string_view>;
  std::string result(regex);
  for (const auto& [from, to] :
       {Rewrite{R"([^\s)", R"([^\t-\r\x85\p{Z})"}, Rewrite{R"(\s)", R"([\t-\r\x85\p{Z}])"},
        Rewrite{R"(\S)", R"([^\t-\r\x85\p{Z}])"}}) {
    for (std::size_t at = result.find(from); at != std::string::npos; at = result.find(from, at)) {
      result.replace(at, from.size(), to);
    }
  }
  return result;
}

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

[[noreturn]] void fail_in_pcre2(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  fail("cannot split text into words: {}", reinterpret_cast<const char*>(message.data()));
}

std::shared_ptr<const pcre2_code> compile(SplitRule rule) {
  const std::string regex =
      with_unicode_spaces(std::ranges::find(kKnownRegexes, rule, &KnownRegex::rule)->regex);
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  pcre2_code* code = pcre2_compile(units(regex), regex.size(), PCRE2_UTF | PCRE2_UCP, &error,
                                   &error_offset, nullptr);
  if (code == nullptr) fail_in_pcre2(error);
  // Where executable memory is forbidden this fails, and PCRE2 interprets, with the same results.
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
  return {code, pcre2_code_free};
}

/// What one thread needs to search.
class Searcher {
 public:
  Searcher() {
    if (!match_ || !context_) throw std::bad_alloc();
    // A long run of spaces takes as many steps as it has characters, which is no runaway.
    pcre2_set_match_limit(context_.get(), UINT32_MAX);
  }

  /// Cuts `text` into the first pattern's matches and the stretches between them, and each of those
  /// by the other patterns.
  void split(std::span<const std::shared_ptr<const pcre2_code>> patterns, std::string_view text,
             const std::function<void(std::string_view)>& take) {
    if (patterns.empty()) return take(text);
    const auto others = patterns.subspan(1);
    while (!text.empty()) {
      const int result = pcre2_match(patterns.front().get(), units(text), text.size(), 0,
                                     PCRE2_NO_UTF_CHECK, match_.get(), context_.get());
      if (result == PCRE2_ERROR_NOMATCH) return split(others, text, take);
      if (result < 0) fail_in_pcre2(result);
      const std::span<const PCRE2_SIZE> found(pcre2_get_ovector_pointer(match_.get()), 2);
      const TextRange match{found[0], found[1]};  // the next search overwrites them
      if (match.begin > 0) split(others, text.substr(0, match.begin), take);
      split(others, text.substr(match.begin, match.end - match.begin), take);
      text.remove_prefix(match.end);
    }
  }

 private:
  template <class T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;

  Owned<pcre2_match_data> match_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context_{pcre2_match_context_create(nullptr),
                                      pcre2_match_context_free};
};

}  // namespace

PreTokenizer::PreTokenizer(std::span<const SplitRule> rules) {
  for (const SplitRule rule : rules) patterns_.push_back(compile(rule));
}

void PreTokenizer::split(std::string_view text,
                         const std::function<void(std::string_view)>& take) const {
  Searcher().split(patterns_, text, take);
}

std::optional<SplitRule> find_split_rule(std::string_view regex) {
  for (const KnownRegex& known : kKnownRegexes) {
    if (known.regex == regex) return known.rule;
  }
  return std::nullopt;
}

}  // namespace thinbit
