#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/draft_flags.h"
#include "cli/sampling_flags.h"
#include "cli/session.h"
#include "text/chat_template.h"
#include "text/text_decoder.h"

// What `run` and `chat` share.

namespace thinbit::cli {

struct ReplyFlags {
  std::size_t max_tokens = kUnlimited;
  std::size_t context = kUnlimited;  ///< unless given
  SamplingFlags sampling{kUsualSampling};
  DraftFlags drafts;
  bool ignore_eos = false;
  std::optional<std::string> system_prompt;
  std::optional<std::string> template_file;

  void declare(Flags& flags);
  /// Those that a server has too, as defaults for its requests.
  void declare_defaults(Flags& flags);

  /// What -c asks for; without it, a `prompt` and `room` for replies, which may be kUnlimited,
  /// within the trained context. Fails if the prompt does not fit.
  [[nodiscard]] Needs needs(const Model& model, std::size_t prompt, std::size_t room) const;
  /// The one from --chat-template-file, else the model's own, if it has one.
  [[nodiscard]] std::optional<std::string> template_source(const ModelFile& file) const;
  [[nodiscard]] std::optional<ChatTemplate> chat_template(const ModelFile& file,
                                                          const Tokenizer& tokenizer) const;
  /// The system message, if there is one.
  [[nodiscard]] std::vector<ChatMessage> opening_messages() const;
  /// Without its prompt.
  [[nodiscard]] Request request(const Tokenizer& tokenizer) const;
};

/// The tokens after which the assistant replies. Control tokens named in a message stay text.
std::vector<TokenId> encode_chat(const ChatTemplate& chat_template, const Tokenizer& tokenizer,
                                 std::span<const ChatMessage> messages);

/// Writes the reply to standard output as it comes; and to standard error the progress of a long
/// prompt before it, and the speed after it. Returns its text.
std::string stream_reply(const Session& session, Engine& engine, Request request,
                         TextDecoder decoder, const std::function<bool()>& should_stop = {});

}  // namespace thinbit::cli
