#include <exception>

#include "base/byte_size.h"
#include "base/error.h"
#include "cli/command.h"
#include "cli/flags/model_source.h"
#include "cli/terminal/output.h"
#include "cuda/cuda_backend.h"
#include "model/builder.h"
#include "tokenizer/tokenizer.h"

namespace thinbit::cli {
namespace {

void print_model(const ModelSummary& model) {
  const Hyperparameters& h = model.hyperparameters;
  print_field("name", model.name);
  print_field("format", model.format);
  print_field("architecture", h.architecture.name);
  print_field("parameters", std::to_string(model.parameters));
  print_field("layers", std::to_string(h.layers));
  print_field("hidden size", std::to_string(h.hidden_size));
  for (const auto& [kind, sizes, layers] : model.blocks) {
    print_field(kind, layers == h.layers ? sizes : fmt::format("in {} layers, {}", layers, sizes));
  }
  if (h.has_draft_layer) print_field("draft layer", "yes, which the other figures leave out");
  if (h.rotation) print_field("rotation", describe(*h.rotation));
  print_field("trained context", std::to_string(h.trained_context));
  print_field("vocabulary",
              fmt::format("{}, {} head", h.vocabulary, h.tied_head ? "tied" : "separate"));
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

void print_sampling(const SamplingDefaults& defaults) {
  const std::string flags = defaults.choices.describe();
  print_field("sampling", flags.empty() ? "no defaults" : flags);
  for (const std::string& key : defaults.unsupported) print_field("ignored", key);
}

class InfoCommand final : public Command {
 public:
  void declare(Flags& flags) override { source_.declare(flags); }

  void run() override {
    const LocalModel local = source_.locate();
    const ModelFile file = local.open();
    // Each part is shown even if another cannot be read. The first fault is reported at the end.
    std::exception_ptr fault;
    const auto attempt = [&](const auto& show) {
      try {
        show();
      } catch (const Error&) {
        if (!fault) fault = std::current_exception();
      }
    };
    attempt([&] {
      print_model(file.summary());
      if (!local.options.quant.empty()) return;  // the steps would need the weights quantised
      // Types and shapes decide it, and ModelFile::model might repack gigabytes of weights.
      const Checkpoint checkpoint = file.checkpoint();
      const std::string why = cuda::why_not_resident(ModelBuilder(checkpoint).build().body);
      print_field("resident kernel", why.empty() ? "yes, on a GPU" : "no: " + why);
    });
    attempt([&] {
      print_tokenizer(file.tokenizer());
      print_field("chat template", file.chat_templates() ? "yes" : "none");
    });
    attempt([&] { print_sampling(file.sampling_defaults()); });
    if (fault) std::rethrow_exception(fault);
  }

 private:
  ModelSource source_;
};

}  // namespace

std::unique_ptr<Command> make_info_command() { return std::make_unique<InfoCommand>(); }

}  // namespace thinbit::cli
