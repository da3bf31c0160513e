#include "grammar/uniqueness_guard.h"

#include <algorithm>
#include <utility>

#include "base/ascii.h"
#include "base/token_constraint.h"

namespace thinbit::grammar {
namespace {

constexpr int kMaxLookaheadBytes = 256;

/// The entries of sorted `texts` whose byte at `index` is `byte`. All agree before it.
std::span<const std::string> having(std::span<const std::string> texts, std::size_t index,
                                    char byte) {
  const auto at_index = [&](const std::string& text) {
    return index < text.size() ? static_cast<unsigned char>(text[index]) : -1;
  };
  return std::ranges::equal_range(texts, static_cast<unsigned char>(byte), {}, at_index);
}

}  // namespace

/// Whether `byte` is the last of a quote that opens or closes a string.
bool UniquenessGuard::ends_quote(Place& place, char byte) const {
  if (bare_quote_.empty()) {
    return !std::exchange(place.is_escaped, !place.is_escaped && byte == '\\') && byte == '"';
  }
  if (byte != bare_quote_[place.quote_bytes]) place.quote_bytes = 0;
  if (byte != bare_quote_[place.quote_bytes]) return false;
  place.quote_bytes = (place.quote_bytes + 1) % bare_quote_.size();
  return place.quote_bytes == 0;
}

UniquenessGuard::Role UniquenessGuard::advance(Place& place, char byte) const {
  const bool is_quote = ends_quote(place, byte);
  if (place.in_string) {
    place.in_string = !is_quote;
  } else if (place.depth == 0 && is_one_of(byte, of_keys_ ? ",:} \t\n" : ",] \t\n")) {
    const bool ends_entry = place.length > 0;
    place.awaits_comma = byte != ',' && (place.awaits_comma || ends_entry);
    place.length = 0;
    if (is_one_of(byte, "]}")) --place.depth;
    return ends_entry ? Role::kEndsEntry : Role::kIgnored;
  } else if (is_one_of(byte, kSpaces)) {
    return Role::kIgnored;
  } else {
    place.in_string = is_quote;
    place.depth +=
        static_cast<int>(is_one_of(byte, "[{")) - static_cast<int>(is_one_of(byte, "]}"));
  }
  if (place.awaits_comma) return Role::kIgnored;
  ++place.length;
  return Role::kPart;
}

bool UniquenessGuard::push(char byte) {
  const Role role = advance(place_, byte);
  if (role == Role::kPart) entry_ += byte;
  if (role == Role::kEndsEntry) {
    const auto place = std::ranges::lower_bound(earlier_, entry_);
    earlier_.insert(place, std::exchange(entry_, {}));
  }
  return place_.depth >= 0;
}

void UniquenessGuard::narrow(std::span<std::uint32_t> mask, const Compiler& compiler,
                             Parser& parser) const {
  Rivals rivals = earlier_;
  for (std::size_t at = 0; at < entry_.size(); ++at) rivals = having(rivals, at, entry_[at]);
  if (rivals.empty() || place_.awaits_comma) return;
  for (TokenId token = 0; const std::string& bytes : compiler.tokens()) {
    if (mask_allows(mask.data(), token) &&
        !can_differ(place_, rivals, bytes, parser, kMaxLookaheadBytes)) {
      mask_forbid(mask.data(), token);
    }
    ++token;
  }
}

/// Whether the entry can end as none of `rivals`, if `bytes` come next. The parser allows those.
bool UniquenessGuard::can_differ(Place place, Rivals rivals, std::string_view bytes, Parser& parser,
                                 int lookahead) const {
  for (const char byte : bytes) {
    const std::size_t length = place.length;
    const Role role = advance(place, byte);
    if (role == Role::kEndsEntry) return rivals[0].size() != length;
    if (role == Role::kPart) rivals = having(rivals, length, byte);
    if (rivals.empty() || place.depth < 0) return true;
  }
  if (place.length == 0 || lookahead == 0 || !parser.advance(bytes)) return true;
  bool differs = false;
  // White space between tokens is optional, so it opens no other way.
  for (unsigned code = place.in_string ? 0x20 : 0x21; code <= 0xFF && !differs; ++code) {
    const std::string next(1, static_cast<char>(code));
    if (!parser.advance(next)) continue;
    parser.take_back();
    differs = can_differ(place, rivals, next, parser, lookahead - 1);
  }
  parser.take_back();
  return differs;
}

}  // namespace thinbit::grammar
