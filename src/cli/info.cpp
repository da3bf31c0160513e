#include "base/byte_size.h"
#include "cli/command.h"
#include "cli/model_source.h"
#include "cli/output.h"
#include "text/tokenizer.h"

namespace thinbit::cli {
namespace {

void print_model(const ModelSummary& model) {
  print_field("name", model.name);
  print_field("format", model.format);
  print_field("architecture", model.architecture);
  print_field("parameters", std::to_string(model.parameters));
  print_field("layers", std::to_string(model.layers));
  print_field("width", fmt::format("{}, feed-forward {}", model.width, model.feed_forward));
  print_field("attention", fmt::format("{} heads of {}, {} KV heads", model.heads, model.head_size,
                                       model.kv_heads));
  print_field("RoPE", model.rope);
  print_field("trained context", std::to_string(model.trained_context));
  print_field("vocabulary",
              fmt::format("{}, {} head", model.vocabulary, model.tied_head ? "tied" : "separate"));
  for (const TypeShare& share : model.types) {
    print_field(share.type,
                fmt::format("{} in {} tensors", format_bytes(share.bytes), share.tensors));
  }
  if (!model.q2_layout.empty()) print_field("type id 42", model.q2_layout);
}

void print_tokenizer(const Tokenizer& tokenizer) {
  const auto describe = [&](TokenId token) {
    return fmt::format("{} {}", token, tokenizer.bytes(token));
  };
  print_field("tokenizer", fmt::format("{} tokens", tokenizer.size()));
  if (const auto bos = tokenizer.bos()) {
    print_field("BOS", describe(*bos) + (tokenizer.adds_bos() ? ", added" : ", not added"));
  }
  std::string ends;
  for (const TokenId token : tokenizer.end_tokens()) {
    ends += (ends.empty() ? "" : ", ") + describe(token);
  }
  print_field("end tokens", ends.empty() ? "none" : ends);
}

class InfoCommand final : public Command {
 public:
  void declare(Flags& flags) override { source_.declare(flags); }

  void run() override {
    const ModelFile file = source_.locate().open();
    print_model(file.summary());
    print_tokenizer(file.tokenizer());
    print_field("chat template", file.chat_template() ? "yes" : "none");
  }

 private:
  ModelSource source_;
};

}  // namespace

std::unique_ptr<Command> make_info_command() { return std::make_unique<InfoCommand>(); }

}  // namespace thinbit::cli
