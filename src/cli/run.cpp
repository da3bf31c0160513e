#include <utility>

#include "base/error.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/reply.h"
#include "cli/text_input.h"

namespace thinbit::cli {
namespace {

class RunCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    source_.declare(flags);
    input_.declare(flags, "prompt");
    flags.push_back(switch_flag("--raw", raw_, "Continue the prompt, with no chat template"));
    reply_.declare(flags);
    session_flags_.declare(flags);
  }

  void run() override {
    if (raw_ && (reply_.system_prompt || reply_.template_file)) {
      fail("--raw uses no chat template, so it takes no --system-prompt or --chat-template-file");
    }
    const std::string text = read_prompt();
    Session session(source_, session_flags_, &reply_.drafts);
    reply_.sampling.adopt(session.file().sampling_defaults());
    const Tokenizer tokenizer = session.file().tokenizer();
    const auto chat_template =
        raw_ ? std::nullopt : reply_.chat_template(session.file(), tokenizer);

    Request request = reply_.request(tokenizer);
    if (chat_template) {
      std::vector<ChatMessage> messages = reply_.opening_messages();
      messages.push_back({.role = "user", .content = text});
      request.prompt = encode_chat(*chat_template, tokenizer, messages);
    } else {
      if (reply_.system_prompt) fail("--system-prompt needs a chat template: this model has none");
      if (!raw_) note("this model has no chat template, so it continues the prompt as with --raw");
      request.prompt = encode_text(tokenizer, text, tokenizer.raw_options(text));
    }
    if (request.prompt.empty()) fail("the prompt is empty");

    session.load_and_report(
        reply_.needs(session.model(), request.prompt.size(), request.max_tokens));
    Engine engine = session.make_engine();
    stream_reply(session, engine, std::move(request),
                 TextDecoder(tokenizer, {.continues_text = !chat_template}));
  }

 private:
  [[nodiscard]] std::string read_prompt() const {
    std::string text = input_.read();
    // Editors end the last line whether or not the writer meant to; llama.cpp drops it too.
    if (input_.file && text.ends_with('\n')) text.pop_back();
    if (text.empty() && !raw_) fail("the prompt is empty");
    return text;
  }

  ModelSource source_;
  TextInput input_;
  bool raw_ = false;
  ReplyFlags reply_;
  SessionFlags session_flags_;
};

}  // namespace

std::unique_ptr<Command> make_run_command() { return std::make_unique<RunCommand>(); }

}  // namespace thinbit::cli
