#include <algorithm>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "base/os/terminal.h"
#include "cli/command.h"
#include "cli/flags/chat_flags.h"
#include "cli/flags/image_flags.h"
#include "cli/flags/llama_flags.h"
#include "cli/flags/text_input.h"
#include "cli/reply.h"
#include "cli/terminal/line_reader.h"
#include "cli/terminal/output.h"

namespace thinbit::cli {
namespace {

constexpr std::string_view kHelp = R"(/clear  starts a new conversation
/exit   leaves, as Ctrl-D does
/help   shows this list
/image FILE  adds an image to the next message
Ctrl-C stops a reply, and \ at the end of a line continues the message.)";

/// A path is a message, and so is Qwen's "/think" with a question after it.
bool looks_like_command(std::string_view message) {
  return message.size() > 1 && message.front() == '/' &&
         std::ranges::all_of(message.substr(1), is_letter);
}

/// Prepares the reply to the last message of `request`. Fails if it cannot be answered.
PreparedRequest prepare_turn(const RequestBuilder& builder, const GenerationRequest& request,
                             std::size_t context) {
  check_utf8(request.conversation.messages.back().content, "the message");
  PreparedRequest prepared = prepare(builder, request);
  if (prepared.prompt_tokens > context) {
    fail(
        "with this message the conversation has {} tokens, but the context holds {}: "
        "type /clear, or start again with a larger -c",
        prepared.prompt_tokens, context);
  }
  // No other conversation shares this one's opening, so only the last boundary needs a snapshot.
  std::vector<std::size_t>& boundaries = prepared.requests.front().boundaries;
  if (!boundaries.empty()) boundaries = {boundaries.back()};
  return prepared;
}

class ChatCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    source_.declare(flags);
    source_.declare_projector(flags);
    images_.declare(flags);
    reply_.declare(flags);
    declare_placement_flags(flags, placement_);
    flags.push_back(text_flag("-p,--prompt", "TEXT", first_message_, "The first message"));
    flags.push_back(escape_flag(escapes_));
    flags.push_back(switch_flag("-st,--single-turn", single_turn_, "Leave after the first reply"));
    declare_llama_flags(flags);
  }

  void run() override {
    Session session(source_, placement_, &reply_.drafts);
    const RequestBuilder builder = reply_.request_builder(session);
    builder.check_template();
    if (!builder.can_chat()) {
      fail("this model has no chat template: give one with --chat-template-file");
    }
    request_ = reply_.new_request();
    Needs needs = reply_.needs(session.model(), 0, kUnlimited);
    needs.snapshots = 3;  // where a turn resumed, where its message ends, and where its reply does
    session.load_and_report(needs);
    Engine engine = session.make_engine();

    if (escapes_ && first_message_) first_message_ = unescape(*first_message_);
    LineReader reader;
    if (reader.interactive()) {
      note("Ctrl-C stops a reply, Ctrl-D leaves, /help lists the rest.");
    }
    if (first_message_) take_turn(session, builder, engine, *first_message_, reader.interactive());
    while (!single_turn_ || request_.conversation.messages.size() < 2) {
      const std::optional<std::string> message = reader.read_message();
      if (!message) break;
      if (*message == "/exit") break;
      if (*message == "/clear") {
        request_ = reply_.new_request();
        images_ = {};
      } else if (*message == "/image" || message->starts_with("/image ")) {
        attach(builder, message->substr(std::string_view("/image").size()), reader.interactive());
      } else if (*message == "/help") {
        note("{}", kHelp);
      } else if (reader.interactive() && looks_like_command(*message)) {
        write_error(fmt::format("there is no command {:.40}: see /help", *message));
      } else if (!message->empty()) {
        take_turn(session, builder, engine, *message, reader.interactive());
      }
    }
  }

 private:
  void attach(const RequestBuilder& builder, std::string_view argument, bool interactive) {
    try {
      if (builder.defaults().images == nullptr) fail("this model takes only text");
      std::string_view path = trim_spaces(argument);
      // Terminals quote the name of a file that is dropped on them.
      if (path.size() > 1 && is_one_of(path.front(), "'\"") && path.back() == path.front())
        path = path.substr(1, path.size() - 2);
      if (path.empty()) fail("/image needs the name of a file");
      images_.files.push_back(read_image_file(path));
    } catch (const Error& error) {
      if (!interactive) throw;
      write_error(error.what());
    }
  }

  void take_turn(const Session& session, const RequestBuilder& builder, Engine& engine,
                 const std::string& message, bool interactive) {
    GenerationRequest longer = request_;
    PreparedRequest prepared;
    try {
      std::exchange(images_, {}).add_message(message, longer.conversation);
      prepared = prepare_turn(builder, longer, session.capacity().context);
    } catch (const Error& error) {
      if (!interactive) throw;
      return write_error(error.what());  // a person can try again, and keeps the conversation
    }
    const InterruptGuard guard(InterruptGuard::Waits::kResume);
    std::string reply =
        stream_reply(session, engine, std::move(prepared), InterruptGuard::interrupted);
    if (reply.empty() && InterruptGuard::interrupted()) return;  // the message is taken back
    longer.conversation.messages.push_back({"assistant", std::move(reply)});
    request_ = std::move(longer);
  }

  ModelSource source_;
  std::optional<std::string> first_message_;
  ImageInput images_;
  bool escapes_ = false;
  bool single_turn_ = false;
  ReplyFlags reply_;
  Placement placement_;
  GenerationRequest request_;  // the conversation so far, of which the engine finds what it cached
};

}  // namespace

std::unique_ptr<Command> make_chat_command() { return std::make_unique<ChatCommand>(); }

}  // namespace thinbit::cli
