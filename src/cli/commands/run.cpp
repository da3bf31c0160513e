#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/os/terminal.h"
#include "cli/command.h"
#include "cli/flags/chat_flags.h"
#include "cli/flags/image_flags.h"
#include "cli/flags/llama_flags.h"
#include "cli/flags/text_input.h"
#include "cli/reply.h"
#include "cli/terminal/output.h"

namespace thinbit::cli {
namespace {

/// Editors end the last line whether or not the writer meant to; llama.cpp drops it too.
std::string without_last_newline(std::string text) {
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

bool names_standard_input(const std::optional<std::string>& file) {
  return file && (*file == "-" || is_standard_input(*file));
}

std::string read_piped_text() {
  // A program that starts thinbit may leave a pipe open that it never writes to.
  if (!await_input(std::chrono::seconds(2))) {
    note("waiting for text on standard input; add </dev/null if none will come");
  }
  return without_last_newline(read_text(stdin, "standard input", Tokenizer::kMaxTextBytes));
}

class RunCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    source_.declare(flags);
    source_.declare_projector(flags);
    input_.declare(flags, "prompt");
    images_.declare(flags);
    flags.push_back(switch_flag("-no-cnv,--no-conversation,--raw", raw_,
                                "Continue the prompt, with no chat template"));
    flags.push_back(escape_flag(escapes_));
    reply_.declare(flags);
    declare_placement_flags(flags, placement_);
    declare_llama_flags(flags);
  }

  void run() override {
    if (raw_ && (reply_.system_prompt || reply_.template_file || reply_.defaults.chat_template)) {
      fail("--raw uses no chat template, so it takes no --system-prompt or --chat-template-file");
    }
    if (escapes_ && input_.text) input_.text = unescape(*input_.text);
    const std::string text = read_prompt();
    if (images_.files.empty()) source_.drop_projector();
    Session session(source_, placement_, &reply_.drafts);
    const RequestBuilder builder = reply_.request_builder(session);
    if (!raw_) builder.check_template();

    GenerationRequest request = reply_.new_request();
    if (builder.can_chat() && !raw_) {
      images_.add_message(text, request.conversation);
    } else {
      if (reply_.system_prompt) fail("--system-prompt needs a chat template: this model has none");
      if (!images_.files.empty()) fail("--image needs a chat template");
      if (!raw_) note("this model has no chat template, so it continues the prompt as with --raw");
      request.raw_prompts = {text};
    }
    PreparedRequest prepared = prepare(builder, request);
    session.load_and_report(
        reply_.needs(session.model(), prepared.prompt_tokens, reply_.defaults.max_tokens));
    Engine engine = session.make_engine();
    stream_reply(session, engine, std::move(prepared));
  }

 private:
  [[nodiscard]] std::string read_prompt() const {
    const bool reads_pipe = has_piped_input() && !names_standard_input(input_.file) &&
                            !names_standard_input(reply_.template_file);
    if (reads_pipe && !input_.text && !input_.file) {
      std::string text = read_piped_text();
      if (text.empty()) fail("give a text, with -p TEXT or -f FILE, or on standard input");
      return text;
    }
    std::string text = input_.file ? without_last_newline(input_.read()) : input_.read();
    const std::string piped = reads_pipe ? read_piped_text() : "";
    if (!piped.empty()) text = text.empty() ? piped : piped + "\n\n" + text;
    if (text.empty() && !raw_) fail("the prompt is empty");
    return text;
  }

  ModelSource source_;
  TextInput input_;
  ImageInput images_;
  bool raw_ = false;
  bool escapes_ = false;
  ReplyFlags reply_;
  Placement placement_;
};

}  // namespace

std::unique_ptr<Command> make_run_command() { return std::make_unique<RunCommand>(); }

}  // namespace thinbit::cli
