#include "tokenizer/tokenizer_spec.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "formats/diagnostics.h"

namespace thinbit {

TokenId TokenizerSpec::checked_id(std::int64_t id, std::string_view source) const {
  if (id < 0 || std::cmp_greater_equal(id, tokens.size())) {
    fail("{} is {}, but the vocabulary has {} tokens", source, id, tokens.size());
  }
  return static_cast<TokenId>(id);
}

bool TokenizerSpec::has_piece(std::string_view piece) const {
  return std::ranges::find(tokens, piece, &TokenSpec::piece) != tokens.end();
}

bool TokenizerSpec::is_gemma4() const {
  return alphabet == Alphabet::kSentencePiece && space_prefix == SpacePrefix::kNone &&
         has_piece("<|turn>");
}

MergeSpec parse_merge(std::string_view line) {
  const std::size_t space = line.find(' ', 1);
  if (space == std::string_view::npos) {
    fail("the tokenizer's merge '{}' is not two tokens with a space between", printable(line));
  }
  return {line.substr(0, space), line.substr(space + 1)};
}

}  // namespace thinbit
