#include "grammar/matcher.h"

#include <algorithm>
#include <utility>

#include "base/ascii.h"

namespace thinbit::grammar {

bool Matcher::advance(std::string_view bytes) {
  if (grammar_->watches.empty()) return parser_.advance(bytes);
  for (const char byte : bytes) {
    if (!parser_.advance({&byte, 1})) return false;
    if (string_ && !string_->push(byte)) string_.reset();
    // An inner container ends first, so only the last guard can.
    bool has_ended = false;
    for (UniquenessGuard& guard : containers_) has_ended = !guard.push(byte);
    if (has_ended) containers_.pop_back();
    if (is_one_of(byte, "\"\n>[{")) start_guards();
  }
  return true;
}

void Matcher::start_guards() {
  using enum Watch::Kind;
  std::vector<const Watch*> opened;
  for (const std::size_t index : parser_.new_watches())
    opened.push_back(&grammar_->watches.at(index));
  if (opened.empty() || std::ranges::count(opened, kPlainString, &Watch::kind) > 0) return;
  const Watch::Kind kind = opened[0]->kind;
  if (kind == kUniqueItems || kind == kUniqueKeys) {
    containers_.emplace_back(kind == kUniqueKeys, opened[0]->bare_end);
  } else {
    string_.emplace(std::move(opened));
  }
}

void Matcher::fill_mask(std::span<std::uint32_t> mask) {
  parser_.fill_mask(mask);
  if (string_) string_->narrow(mask, *grammar_->compiler);
  for (const UniquenessGuard& guard : containers_) guard.narrow(mask, *grammar_->compiler, parser_);
}

}  // namespace thinbit::grammar
