#include "grammar/rules/string_rules.h"

#include <algorithm>
#include <utility>

#include "base/ascii.h"
#include "grammar/rules/regex_intersection.h"

namespace thinbit::grammar {
namespace {

/// Each position of a counted string costs XGrammar a pass over the vocabulary, so past this a
/// guard counts. A token that opens a string, which no guard sees, holds no more.
constexpr std::uint32_t kMaxCountedCharacters = 16;
/// A model that does not know an unanchored pattern would never come to match it.
constexpr std::uint32_t kMaxNarrowMargin = 32;

/// Surrogates come only in pairs.
constexpr std::string_view kJsonCharacter =
    R"(([ !#-\[\]-\u{d7ff}\u{e000}-\u{10ffff}]|\\(["\\/bfnrt]|u([0-9a-cefA-CEF][0-9a-fA-F]{3})"
    R"(|[dD][0-7][0-9a-fA-F]{2}|[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}))))";

std::string ascii_without(std::string_view excluded) {
  std::string characters;
  for (char each = ' '; each <= '~'; ++each) {
    if (!is_one_of(each, excluded)) characters += each;
  }
  return characters;
}

}  // namespace

StringRules::StringRules(Ebnf& ebnf, BareString bare)
    : ebnf_(&ebnf),
      bare_(std::move(bare)),
      plain_quote_(ebnf.declare()),
      plain_bare_opening_(ebnf.declare()) {}

Expr StringRules::strings(const Shape& shape, Quoting quoting, Latitude latitude,
                          const std::vector<std::string>& words) {
  if (shape.length.min > shape.length.max) return {};
  const bool is_bare = quoting == Quoting::kBare;
  Watch watch{is_bare ? Watch::Kind::kBareString : Watch::Kind::kJsonString,
              shape.length,
              {},
              words,
              is_bare ? bare_.end : ""};
  Count counted;
  Expr body;
  if (shape.string_rules.empty()) {
    if (!is_bare) counted.min = std::min(shape.length.min, kMaxCountedCharacters);
    if (!is_bare && shape.length.max <= kMaxCountedCharacters) counted.max = shape.length.max;
    body = is_bare ? bare_text(shape.length == Count{}) : rest_of_string(counted);
  } else {
    body = sequence({patterned(shape, quoting, latitude, watch), literal(is_bare ? "" : "\"")});
  }
  if (watch.length == counted && watch.patterns.empty())
    return sequence({plain_opening(quoting), body});
  return sequence({watched(watch, is_bare ? bare_.opening : "\""), body});
}

Expr StringRules::bare_text(bool may_quote) {
  const std::string tag = bare_.end_tag();
  Expr unquoting = ebnf_->text_without({tag});
  if (!may_quote || !bare_.may_quote_end) return unquoting;
  if (quoting_text_.empty()) {
    quoting_text_ = ebnf_->declare();
    const Expr more = sequence({R"([^ \t\r\n<])", quoting_text_});
    const Expr quote = sequence({literal(tag), R"([ \t\r\n]*)", maybe(more)});
    ebnf_->define(quoting_text_, sequence({unquoting, maybe(quote)}));
  }
  return quoting_text_;
}

Expr StringRules::rest_of_string(Count length) {
  return ebnf_->regex(repeat_regex(kJsonCharacter, length) + '"');
}

/// Puts in `watch` what the result leaves unenforced.
Expr StringRules::patterned(const Shape& shape, Quoting quoting, Latitude latitude, Watch& watch) {
  const auto chosen = [](const StringRule& rule, Latitude room) -> const Pattern& {
    return room == Latitude::kNarrow ? *rule.usual : *rule.pattern;
  };
  const PatternMask& first = mask(chosen(shape.string_rules[0], latitude), quoting, latitude);
  if (shape.string_rules.size() == 1 && first.is_exact) return ebnf_->regex(first.regex);

  for (const StringRule& rule : shape.string_rules) watch.patterns.push_back(rule.pattern);
  watch.length.max = std::min(watch.length.max, first.max_length);
  if (shape.string_rules.size() == 1) return ebnf_->regex(first.regex);
  for (const Latitude room : {latitude, Latitude::kWide}) {
    std::vector<std::string> regexes;
    regexes.reserve(shape.string_rules.size());
    for (const StringRule& rule : shape.string_rules) {
      regexes.push_back(mask(chosen(rule, room), quoting, room).regex);
    }
    const auto [entry, is_new] = intersections_.try_emplace(regexes);
    if (is_new) entry->second = intersect_regexes(*ebnf_, regexes);
    if (!entry->second.empty()) return entry->second;
  }
  return ebnf_->regex(first.regex);
}

const PatternMask& StringRules::mask(const Pattern& pattern, Quoting quoting, Latitude latitude) {
  const auto [entry, is_new] = masks_.try_emplace({pattern.source(), quoting, latitude});
  const std::uint32_t margin = latitude == Latitude::kNarrow ? kMaxNarrowMargin : Count::kUnbounded;
  if (is_new) entry->second = mask_of(pattern, quoting, margin);
  return entry->second;
}

// A second member of a declared name would replace the first. So a name follows the trie of their
// ASCII prefixes, and must leave it by a character that none of them could be written with there.
Expr StringRules::other_name(const std::vector<Property>& taken, Quoting quoting,
                             std::string_view reserved) {
  const bool is_bare = quoting == Quoting::kBare;
  const Expr open = is_bare ? literal("") : plain_quote_;
  const Expr close = literal(is_bare ? "" : "\"");
  const std::string special = is_bare ? " <>" + std::string(reserved) : "\"\\";
  const std::string ascii = ascii_without(special);
  const Expr rest = is_bare ? ebnf_->rule(repeat(one_of(ascii), {})) : rest_of_string({});
  if (taken.empty() && !is_bare) return sequence({open, rest});

  struct Prefix {
    std::map<char, std::size_t> longer;
    bool is_name = false;
    bool goes_wide = false;
  };
  std::vector<Prefix> prefixes{{.is_name = is_bare}};
  for (const Property& property : taken) {
    std::size_t at = 0;
    std::string_view name = property.name;
    for (; !name.empty() && is_one_of(name[0], ascii); name.remove_prefix(1)) {
      at = prefixes[at].longer.try_emplace(name[0], prefixes.size()).first->second;
      if (at == prefixes.size()) prefixes.emplace_back();
    }
    (name.empty() ? prefixes[at].is_name : prefixes[at].goes_wide) = true;
  }
  std::vector<Expr> rules(prefixes.size());
  for (std::size_t at = prefixes.size(); at-- > 0;) {
    const Prefix& prefix = prefixes[at];
    std::vector<Expr> ways{prefix.is_name ? Expr() : close};
    std::string excluded = R"(\u0000-\u001f\u007f)";
    if (prefix.goes_wide) excluded += R"(\u0080-\U0010ffff)";
    std::string staying = special;
    for (const auto& [byte, longer] : prefix.longer) {
      staying += byte;
      ways.push_back(sequence({literal({&byte, 1}), rules[longer]}));
    }
    ways.push_back(sequence({"[^" + excluded + one_of(staying).substr(1), rest}));
    rules[at] = ebnf_->rule(either(ways));
  }
  return sequence({open, rules[0]});
}

Expr StringRules::watched(const Watch& watch, std::string_view opening) {
  const auto [entry, is_new] = openings_.try_emplace(watch);
  if (!is_new) return entry->second;
  entry->second = ebnf_->declare();
  ebnf_->define(entry->second, literal(opening), std::to_string(watches_.size()));
  watches_.push_back(watch);
  return entry->second;
}

std::vector<Watch> StringRules::finish() && {
  if (openings_.empty()) watches_.clear();
  const std::string capture = watches_.empty() ? "" : "0";
  ebnf_->define(plain_quote_, literal("\""), capture);
  ebnf_->define(plain_bare_opening_, literal(bare_.opening), capture);
  return std::move(watches_);
}

}  // namespace thinbit::grammar
