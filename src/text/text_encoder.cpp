#include "text/text_encoder.h"

#include <utility>

#include "text/nfc.h"
#include "text/spelling.h"

namespace thinbit {
namespace {

/// Appends the tokens that `finder` sees in `text`, and hands what lies between to `encode_gap`.
template <class EncodeGap>
void cut_at_tokens(const TokenFinder& finder, std::string_view text,
                   const TokenFinder::ControlFilter& allows_control, Encoding& encoding,
                   const EncodeGap& encode_gap) {
  std::size_t at = 0;
  while (const auto match = finder.find(text, at, allows_control)) {
    if (match->range.begin > at) encode_gap(TextRange{at, match->range.begin});
    encoding.tokens.push_back(match->id);
    at = match->range.end;
  }
  if (at < text.size()) encode_gap(TextRange{at, text.size()});
}

std::string_view slice(std::string_view text, TextRange range) {
  return text.substr(range.begin, range.end - range.begin);
}

}  // namespace

TextEncoder::TextEncoder(const Vocabulary& vocabulary, const TokenizerSpec& spec)
    : nfc_(spec.nfc),
      space_prefix_(spec.space_prefix),
      raw_finder_(make_finder(vocabulary, false)),
      normalized_finder_(make_finder(vocabulary, true)),
      splitter_(spec.split_rules),
      bpe_(vocabulary, spec) {}

TokenFinder TextEncoder::make_finder(const Vocabulary& vocabulary, bool normalized) const {
  std::vector<TokenFinder::Entry> entries;
  for (TokenId id = 0; id < vocabulary.size(); ++id) {
    const TokenSpec& token = vocabulary[id];
    const bool is_control = token.kind == TokenKind::kControl;
    if ((!is_control && token.kind != TokenKind::kAdded) || token.spelling.empty()) continue;
    // NFC moves bytes, after which there is no telling which of them a user wrote.
    const bool after_normalizing = token.after_normalizing && !(is_control && nfc_);
    if (after_normalizing != normalized) continue;
    entries.push_back({normalized ? normalize(token.spelling) : token.spelling, id, &token});
  }
  return TokenFinder(std::move(entries));
}

std::string TextEncoder::normalize(std::string_view text) const {
  std::string result(space_prefix_ == SpacePrefix::kAlways ? " " : "");
  result += text;
  return nfc_ ? to_nfc(result) : result;
}

void TextEncoder::encode(std::string_view text, const TokenFinder::ControlFilter& allows_control,
                         Encoding& encoding) const {
  cut_at_tokens(raw_finder_, text, allows_control, encoding,
                [&](TextRange gap) { encode_stretch(text, gap, allows_control, encoding); });
}

void TextEncoder::encode_stretch(std::string_view text, TextRange stretch,
                                 const TokenFinder::ControlFilter& allows_control,
                                 Encoding& encoding) const {
  const std::string normalized = normalize(slice(text, stretch));

  // Normalising put this many bytes before the stretch, and as many before each token's name.
  const std::size_t prefix = space_prefix_ == SpacePrefix::kAlways ? 1 : 0;
  const auto allows_control_here = [&](TextRange name) {
    return allows_control({stretch.begin + name.begin, stretch.begin + name.end - prefix});
  };
  cut_at_tokens(normalized_finder_, normalized, allows_control_here, encoding, [&](TextRange gap) {
    encode_words(slice(normalized, gap), stretch.begin == 0 && gap.begin == 0, encoding);
  });
}

void TextEncoder::encode_words(std::string_view text, bool is_first, Encoding& encoding) const {
  const bool wants_space = space_prefix_ == SpacePrefix::kIfMissing ||
                           (space_prefix_ == SpacePrefix::kFirstIfMissing && is_first);
  std::string prefixed;
  if (wants_space && !text.starts_with(' ') && !text.starts_with(kSentencePieceSpace)) {
    text = prefixed.append(" ").append(text);
  }
  bpe_.encode(splitter_.split(text), encoding);
}

}  // namespace thinbit
