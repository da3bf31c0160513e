#include "cli/command.h"
#include "cli/model_source.h"
#include "cli/output.h"
#include "cli/text_input.h"
#include "text/tokenizer.h"

namespace thinbit::cli {
namespace {

class TokenizeCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    source_.declare(flags);
    input_.declare(flags, "text");
    flags.push_back(switch_flag("--no-bos", no_bos_, "Never put BOS first"));
    flags.push_back(
        switch_flag("--no-parse-special", no_control_, "Take names of control tokens as text"));
  }

  void run() override {
    // A carriage return is a character like any other to a tokenizer.
    const std::string text = input_.read(LineEnds::kKeep);
    const Tokenizer tokenizer = source_.locate().open().tokenizer();
    print_json_array(tokenizer.encode(text, {.add_bos = !no_bos_, .parse_control = !no_control_}));
  }

 private:
  ModelSource source_;
  TextInput input_;
  bool no_bos_ = false;
  bool no_control_ = false;
};

}  // namespace

std::unique_ptr<Command> make_tokenize_command() { return std::make_unique<TokenizeCommand>(); }

}  // namespace thinbit::cli
