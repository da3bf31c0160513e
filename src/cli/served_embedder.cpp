#include "cli/served_embedder.h"

#include <algorithm>
#include <utility>

#include "base/byte_size.h"
#include "cli/terminal/output.h"

namespace thinbit::cli {
namespace {

EmbedderOptions options_from(const ServingFlags& flags) {
  EmbedderOptions options{{flags.embedding.pooling, flags.embedding.normalizes}};
  options.backend = flags.placement.backend;
  options.backend.portable = cuda::portable_kernels_requested();
  options.max_vram = flags.placement.max_vram;
  options.notice = [](std::string_view line) { note("{}", line); };
  if (const std::size_t context = flags.reply.context; context != kUnlimited) {
    options.context = context == 0 ? kUnlimited : context;
  }
  return options;
}

class ServedEmbedder final : public server::OpenModel {
 public:
  ServedEmbedder(const ModelFile& file, std::string name, std::string path,
                 const ServingFlags& flags)
      : options_(options_from(flags)),
        device_(open_device(flags.placement.device)),
        model_(read_embedding_model(file, options_)),
        served_{.name = std::move(name),
                .requests = {file.tokenizer(), {}},
                .path = std::move(path),
                .parameters = file.summary().parameters,
                .vocabulary = model_.model.vocabulary,
                .trained_context = model_.model.trained_context} {
    if (flags.embedding.ranks && !model_.ranks) {
      fail("--reranking needs a BERT model with a classifier, and this model has none");
    }
  }

  /// It takes the CPU sooner than unload a chat model, with which it would then keep swapping.
  [[nodiscard]] bool fits_beside(std::size_t taken) override {
    return Embedder::fits(model_, device_, options_beside(taken));
  }

  Loaded load(std::size_t taken) override {
    note("loading {}", served_.name);
    auto embedder = std::make_unique<Embedder>(std::move(model_), served_.tokenizer(), device_,
                                               options_beside(taken));
    served_.context = embedder->context();
    const EmbeddingModel& model = embedder->model();
    note("device: {}; {}, for inputs of up to {} tokens", embedder->device(),
         model.ranks
             ? "a reranker"
             : fmt::format("{}vectors of {} by {} pooling", model.normalizes ? "normalised " : "",
                           embedder->dimensions(), pooling_name(model.pooling)),
         served_.context);
    const std::size_t bytes = embedder->gpu_bytes();
    if (bytes > 0) note("it takes {} of GPU memory", format_bytes(bytes));
    return {.served = served_, .bytes = bytes, .embedder = std::move(embedder)};
  }

 private:
  [[nodiscard]] EmbedderOptions options_beside(std::size_t taken) const {
    EmbedderOptions options = options_;
    if (options.max_vram) *options.max_vram -= std::min(*options.max_vram, taken);
    return options;
  }

  EmbedderOptions options_;
  Device device_;
  EmbeddingModel model_;
  server::ServedModel served_;
};

}  // namespace

std::unique_ptr<server::OpenModel> open_served_embedder(const ModelFile& file, std::string name,
                                                        std::string path,
                                                        const ServingFlags& flags) {
  return std::make_unique<ServedEmbedder>(file, std::move(name), std::move(path), flags);
}

}  // namespace thinbit::cli
