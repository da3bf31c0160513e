#pragma once

#include <span>
#include <string>

#include "base/token.h"
#include "text/tokenizer.h"

namespace thinbit {

struct DecodeOptions {
  /// The tokens continue a text, as a raw completion does, so a space at their start is real.
  /// Otherwise it is the one that SentencePiece puts before every text, and is dropped.
  bool continues_text = false;
  /// Write control tokens by name instead of leaving them out.
  bool show_control = false;
};

/// Turns a stream of tokens into valid UTF-8. A character spread over several tokens is held until
/// it is whole, and bytes that can never be part of one become U+FFFD.
class TextDecoder {
 public:
  explicit TextDecoder(Tokenizer tokenizer, DecodeOptions options = {});

  /// The text that this token completes, which may be none.
  [[nodiscard]] std::string push(TokenId token);
  /// Ends the stream: U+FFFD if it stopped inside a character, else nothing.
  [[nodiscard]] std::string flush();

 private:
  Tokenizer tokenizer_;
  bool show_control_;
  bool drop_next_space_;
  std::string held_;
};

/// All that a TextDecoder gives for these tokens.
[[nodiscard]] std::string decode_text(const Tokenizer& tokenizer, std::span<const TokenId> tokens,
                                      DecodeOptions options = {});

}  // namespace thinbit
