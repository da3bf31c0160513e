#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/terminal.h"
#include "cli/command.h"
#include "cli/line_reader.h"
#include "cli/output.h"
#include "cli/reply.h"
#include "cli/text_input.h"

namespace thinbit::cli {
namespace {

/// The messages so far. The engine finds for itself how much of each turn's prompt it has cached.
class Conversation {
 public:
  Conversation(const Session& session, const ReplyFlags& flags)
      : session_(&session),
        flags_(&flags),
        tokenizer_(session.file().tokenizer()),
        template_(required(flags.chat_template(session.file(), tokenizer_))),
        messages_(flags.opening_messages()) {}

  void clear() { messages_ = flags_->opening_messages(); }

  /// The request that answers `message`. Fails if there can be none.
  [[nodiscard]] Request prepare(const std::string& message) const {
    check_utf8(message, "the message");
    std::vector<ChatMessage> messages = messages_;
    messages.push_back({.role = "user", .content = message});
    Request request = flags_->request(tokenizer_);
    request.prompt = encode_chat(template_, tokenizer_, messages);
    const std::size_t context = session_->capacity().context;
    if (request.prompt.size() > context) {
      fail(
          "with this message the conversation has {} tokens, but the context holds {}: "
          "type /clear, or start again with a larger -c",
          request.prompt.size(), context);
    }
    return request;
  }

  void answer(Engine& engine, const std::string& message, Request request) {
    if (engine.is_recurrent()) request.boundaries = {lasting_tokens(message, request.prompt)};
    const InterruptGuard guard(InterruptGuard::Waits::kResume);
    std::string reply = stream_reply(*session_, engine, std::move(request), TextDecoder(tokenizer_),
                                     InterruptGuard::interrupted);
    if (reply.empty() && InterruptGuard::interrupted()) return;  // the message is taken back
    messages_.push_back({.role = "user", .content = message});
    messages_.push_back({.role = "assistant", .content = std::move(reply)});
  }

 private:
  /// How much of `prompt` the next turn's will start with. Templates that drop reasoning from the
  /// history also drop the tag that opened it, which ends this turn's prompt.
  [[nodiscard]] std::size_t lasting_tokens(const std::string& message,
                                           const std::vector<TokenId>& prompt) const {
    std::vector<ChatMessage> later = messages_;
    later.insert(later.end(), {{"user", message}, {"assistant", "Yes"}, {"user", "Go on"}});
    ChatPrompt text;
    try {
      text = template_.render(later, true);
    } catch (const Error&) {
      return 0;  // this turn is sound, and the next will report its own fault
    }
    std::string left_out;
    const std::vector<TokenId> next =
        tokenizer_.encode_prompt(text.text, text.user_text, &left_out);
    const std::ptrdiff_t common = std::ranges::mismatch(prompt, next).in1 - prompt.begin();
    // The real reply's first characters may join the token before them.
    return static_cast<std::size_t>(std::max<std::ptrdiff_t>(common - 1, 0));
  }

  static ChatTemplate required(std::optional<ChatTemplate> found) {
    if (!found) fail("this model has no chat template: give one with --chat-template-file");
    return std::move(*found);
  }

  const Session* session_;
  const ReplyFlags* flags_;
  Tokenizer tokenizer_;
  ChatTemplate template_;
  std::vector<ChatMessage> messages_;
};

class ChatCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    source_.declare(flags);
    reply_.declare(flags);
    session_flags_.declare(flags);
  }

  void run() override {
    Session session(source_, session_flags_, &reply_.drafts);
    reply_.sampling.adopt(session.file().sampling_defaults());
    Conversation conversation(session, reply_);
    Needs needs = reply_.needs(session.model(), 0, kUnlimited);
    needs.snapshots = 3;  // where a turn resumed, where its message ends, and where its reply does
    session.load_and_report(needs);
    Engine engine = session.make_engine();

    LineReader reader;
    if (reader.interactive()) {
      note("Ctrl-C stops a reply, /clear starts again, Ctrl-D leaves; \\ continues a line.");
    }
    while (const std::optional<std::string> message = reader.read_message()) {
      if (*message == "/exit") break;
      if (*message == "/clear") {
        conversation.clear();
      } else if (!message->empty()) {
        take_turn(conversation, engine, *message, reader.interactive());
      }
    }
  }

 private:
  static void take_turn(Conversation& conversation, Engine& engine, const std::string& message,
                        bool interactive) {
    Request request;
    try {
      request = conversation.prepare(message);
    } catch (const Error& error) {
      if (!interactive) throw;
      write_error(error.what());  // a person can try again, and keeps the conversation
      return;
    }
    conversation.answer(engine, message, std::move(request));
  }

  ModelSource source_;
  ReplyFlags reply_;
  SessionFlags session_flags_;
};

}  // namespace

std::unique_ptr<Command> make_chat_command() { return std::make_unique<ChatCommand>(); }

}  // namespace thinbit::cli
