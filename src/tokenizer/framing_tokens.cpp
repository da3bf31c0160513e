// The tokens that end a reply or frame its messages, which files often declare wrongly.

#include <algorithm>
#include <array>

#include "tokenizer/tokenizer_spec.h"

namespace thinbit {
namespace {

// Files often declare only one of a model's end tokens, and then replies run on. A model that was
// trained on code also ends a text with padding, or with the start of the next file or repository.
constexpr auto kWellKnownEndTokens = std::to_array<std::string_view>({"<|im_end|>",
                                                                      "<|eot_id|>",
                                                                      "<|eom_id|>",
                                                                      "<|eot|>",
                                                                      "<|end|>",
                                                                      "<|endoftext|>",
                                                                      "<|end_of_text|>",
                                                                      "<end_of_turn>",
                                                                      "<end_of_utterance>",
                                                                      "<turn|>",
                                                                      "<|tool_response>",
                                                                      "<|return|>",
                                                                      "<|call|>",
                                                                      "<｜end▁of▁sentence｜>",
                                                                      "<|fim_pad|>",
                                                                      "<fim_pad>",
                                                                      "<fim-pad>",
                                                                      "<|file_sep|>",
                                                                      "<|repo_name|>",
                                                                      "<|fim_repo|>",
                                                                      "<fim-repo>",
                                                                      "<reponame>"});
// These are ordinary text in some vocabularies, so they count only as control tokens.
constexpr auto kAmbiguousEndTokens = std::to_array<std::string_view>(
    {"</s>", "<eos>", "[EOS]", "<EOT>", "▁<EOT>", "[EOT]", "<PAD>", "[PAD]", "<REPO>"});

// Where a reply is several messages, as for gpt-oss and Muse, these end only one of them.
constexpr std::string_view kMessageToken = "<|message|>";
constexpr auto kMessageEnds = std::to_array<std::string_view>({"<|end|>", "<|eom|>"});

// llama.cpp's converter leaves Gemma 4's markers unmarked, so that its parser can read them.
constexpr auto kMarkers = std::to_array<std::string_view>(
    {"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<tool_response|>", "<|\"|>",
     "<|start|>", "<|channel|>", "<|constrain|>", kMessageToken, "<|end|>", "<|eom|>"});

bool is_well_known_end(const TokenSpec& token) {
  if (token.kind == TokenKind::kControl &&
      std::ranges::count(kAmbiguousEndTokens, token.piece) > 0) {
    return true;
  }
  return token.kind != TokenKind::kUnused && token.piece.starts_with('<') &&
         std::ranges::count(kWellKnownEndTokens, token.piece) > 0;
}

}  // namespace

std::vector<TokenId> find_end_tokens(const TokenizerSpec& spec) {
  std::vector<TokenId> ends = spec.other_end_tokens;
  if (spec.eos) ends.push_back(*spec.eos);
  for (std::size_t id = 0; id < spec.tokens.size(); ++id) {
    if (is_well_known_end(spec.tokens[id])) ends.push_back(static_cast<TokenId>(id));
  }
  if (spec.has_piece(kMessageToken) &&
      (spec.has_piece("<|return|>") || spec.has_piece("<|eot|>"))) {
    std::erase_if(ends, [&](TokenId id) {
      return std::ranges::count(kMessageEnds, spec.tokens.at(static_cast<std::size_t>(id)).piece) >
             0;
    });
  }
  std::ranges::sort(ends);
  ends.erase(std::ranges::unique(ends).begin(), ends.end());
  return ends;
}

// Unmarked, a template could not write such a token, or a user could.
void mark_framing_tokens(TokenizerSpec& spec, std::vector<TokenId> end_tokens) {
  if (spec.bos) end_tokens.push_back(*spec.bos);
  for (const TokenId id : end_tokens) {
    TokenSpec& token = spec.tokens.at(static_cast<std::size_t>(id));
    const bool looks_like_markup = token.piece.starts_with('<') && token.piece.ends_with('>');
    if (token.kind == TokenKind::kAdded || looks_like_markup) token.kind = TokenKind::kControl;
  }
  for (TokenSpec& token : spec.tokens) {
    if (token.kind == TokenKind::kAdded && std::ranges::count(kMarkers, token.piece) > 0) {
      token.kind = TokenKind::kControl;
    }
  }
}

}  // namespace thinbit
