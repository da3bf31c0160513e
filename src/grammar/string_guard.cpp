#include "grammar/string_guard.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/token_constraint.h"
#include "base/utf8.h"
#include "formats/json_text.h"

namespace thinbit::grammar {
namespace {

constexpr std::size_t kBytesOfUnicodeEscape = 5;  ///< after its backslash

}  // namespace

StringGuard::StringGuard(std::vector<const Watch*> watches) : watches_(std::move(watches)) {
  end_ = is_bare() ? std::string_view(watches_[0]->bare_end) : "\"";
  deciding_bytes_ = is_bare() ? 2 : 1;
  for (const Watch* watch : watches_) {
    max_length_ = std::max<std::size_t>(max_length_, watch->length.max);
    // After a '<' that a pattern does not allow, the model could not turn back.
    if (!watch->patterns.empty() && end_[0] == '<') deciding_bytes_ = 1;
  }
}

bool StringGuard::push(char byte) {
  advance(progress_, byte);
  written_ += byte;
  return progress_.closing_bytes < end_.size();
}

// Bare text may hold invalid UTF-8, each piece of which becomes one U+FFFD.
bool StringGuard::Progress::continues_character(char byte) {
  character[character_bytes] = byte;
  const bool continues =
      first_utf8_char({character.data(), character_bytes + 1}).length > character_bytes &&
      character_bytes > 0;
  if (!continues) character[0] = byte;
  character_bytes = continues ? (character_bytes + 1) % character.size() : 1;
  return continues;
}

void StringGuard::advance(Progress& progress, char byte) const {
  const bool continues_character = progress.continues_character(byte);
  if (is_bare()) {
    if (byte != end_[progress.closing_bytes]) {
      progress.characters += std::exchange(progress.closing_bytes, 0);
    }
    if (byte == end_[progress.closing_bytes]) {
      ++progress.closing_bytes;
      return;
    }
  } else if (progress.escape_bytes > 0) {
    const bool is_short = progress.escape_bytes == kBytesOfUnicodeEscape && byte != 'u';
    progress.escape_bytes = is_short ? 0 : progress.escape_bytes - 1;
    return;
  } else if (byte == '"') {
    progress.closing_bytes = 1;
    return;
  } else if (byte == '\\') {
    progress.escape_bytes = kBytesOfUnicodeEscape;
  }
  if (!continues_character) ++progress.characters;
}

void StringGuard::narrow(std::span<std::uint32_t> mask, const Compiler& compiler) const {
  const auto try_token = [&](TokenId token) {
    if (mask_allows(mask.data(), token) && !allows(compiler.tokens()[token]))
      mask_forbid(mask.data(), token);
  };
  std::ranges::for_each(compiler.closing_tokens(), try_token);
  const std::size_t used = progress_.characters + progress_.closing_bytes;
  if (used + compiler.longest_token() <= max_length_) return;
  for (TokenId token = 0; const std::string& bytes : compiler.tokens()) {
    if (used + bytes.size() > max_length_) try_token(token);
    ++token;
  }
}

bool StringGuard::allows(std::string_view token) const {
  Progress progress = progress_;
  for (std::size_t at = 0; at < token.size(); ++at) {
    advance(progress, token[at]);
    if (progress.characters > max_length_) return spells_word(token);
    const bool decides = progress.closing_bytes == deciding_bytes_;
    if (decides && !may_end(progress.characters, token.substr(0, at + 1)))
      return spells_word(token);
    if (progress.closing_bytes == end_.size()) break;
  }
  return true;
}

bool StringGuard::spells_word(std::string_view token) const {
  const auto is_spelt = [&](const std::string& word) {
    if (written_.size() > word.size() + end_.size()) return false;
    const std::string whole = word + std::string(end_);
    const std::string text = written_ + std::string(token);
    return whole.starts_with(text) || text.starts_with(whole);
  };
  return std::ranges::any_of(
      watches_, [&](const Watch* watch) { return std::ranges::any_of(watch->words, is_spelt); });
}

bool StringGuard::may_end(std::size_t characters, std::string_view last_bytes) const {
  std::optional<std::string> text;
  const auto matches = [&](const Pattern* pattern) {
    if (!text) {
      const std::string all = written_ + std::string(last_bytes);
      text = is_bare() ? all.substr(0, all.size() - deciding_bytes_) : unquote_json('"' + all);
    }
    return pattern->matches(*text);
  };
  return std::ranges::any_of(watches_, [&](const Watch* watch) {
    return watch->length.holds(characters) && std::ranges::all_of(watch->patterns, matches);
  });
}

}  // namespace thinbit::grammar
