// The C functions of embedding models and rerankers.

#include "service/embedder.h"

#include <algorithm>

#include "api/arguments.h"
#include "api/engine/loading_process.h"
#include "api/engine/own_thread.h"
#include "base/os/processors.h"
#include "base/portable.h"
#include "base/thread_pool.h"
#include "formats/diagnostics.h"
#include "service/loaded_model.h"
#include "thinbit/engine.h"

using namespace thinbit;
using namespace thinbit::api;

struct thinbit_embedder {
  thinbit_embedder(const ModelFile& file, const DeviceRequest& device,
                   const EmbedderOptions& options)
      : threads(options.backend.threads > 0 ? options.backend.threads : available_threads()),
        embedder(read_embedding_model(file, options), file.tokenizer(), open_device(device),
                 noting(options)),
        info{embedder.dimensions(), embedder.context(), embedder.model().ranks ? 1 : 0,
             embedder.device().c_str(), notices.c_str()} {}

  EmbedderOptions noting(EmbedderOptions options) {
    options.notice = [this](std::string_view line) { notices.append(line) += '\n'; };
    return options;
  }

  LoadingProcess process;
  int threads;
  std::string notices;
  Embedder embedder;
  thinbit_embedder_info info;
};

namespace {

constexpr std::size_t kMaxTexts = std::size_t{1} << 24;

/// So many texts take a thread about a millisecond to tokenise, which pays for starting it.
constexpr std::size_t kTaskTexts = 128;

Embedder& usable(thinbit_embedder* handle) {
  required(handle, "embedder").process.check();
  return handle->embedder;
}

/// Makes an input of each text with `read`, and writes their results.
template <class Read>
void compute(thinbit_embedder& handle, EmbeddingRequest request, std::span<const char* const> texts,
             const Read& read, float* results) {
  if (texts.empty()) return;
  required(results, "the buffer for the results");
  request.inputs.resize(texts.size());
  const std::size_t tasks = ceil_div(texts.size(), kTaskTexts);
  ThreadPool(std::min(handle.threads, static_cast<int>(tasks)))
      .for_each_range(texts.size(), kTaskTexts, [&](std::size_t first, std::size_t end) {
        for (std::size_t i = first; i < end; ++i) {
          const std::string name = fmt::format("text {}", i);
          const std::string text = required_text(texts[i], name);
          request.inputs[i] = refusing([&] { return within(name, [&] { return read(text); }); });
        }
      });
  std::ranges::copy(handle.embedder.compute(std::move(request)), results);
}

}  // namespace

thinbit_status thinbit_embedder_load(const char* path, const thinbit_embedder_options* options,
                                     thinbit_embedder** embedder) {
  return guard([&] {
    thinbit_embedder*& loaded = output(embedder, "embedder");
    if (required(path, "path") == '\0') refuse("the path is empty");
    const thinbit_embedder_options given = read_options(options, "thinbit_embedder_options");
    const DeviceRequest device =
        refusing([&] { return parse_device(given.device == nullptr ? "auto" : given.device); });
    const auto threads =
        static_cast<int>(count_of(given.threads, kMaxThreads, "threads").value_or(0));
    EmbedderOptions chosen;
    chosen.backend = {.threads = threads, .portable = cuda::portable_kernels_requested()};
    chosen.max_vram = count_of(given.max_vram, kUnlimited, "max_vram");
    if (given.context > 0) chosen.context = given.context;
    if (given.pooling != nullptr)
      chosen.pooling = refusing([&] { return parse_pooling(given.pooling); });
    const ModelFile file(path, {.quant = text_of(given.quant, "quant"), .threads = threads});
    loaded = make_on_own_thread([&] { return new thinbit_embedder(file, device, chosen); });
  });
}

void thinbit_embedder_free(thinbit_embedder* embedder) {
  if (embedder != nullptr && embedder->process.is_current()) delete_on_own_thread(embedder);
}

thinbit_status thinbit_embedder_describe(const thinbit_embedder* embedder,
                                         const thinbit_embedder_info** info) {
  return guard([&] {
    const thinbit_embedder_info*& described = output(info, "info");
    described = &required(embedder, "embedder").info;
  });
}

thinbit_status thinbit_embed(thinbit_embedder* embedder, const char* const* texts,
                             std::size_t count, std::size_t dimensions, float* vectors) {
  return guard([&] {
    Embedder& model = usable(embedder);
    if (dimensions == 0 || dimensions > model.dimensions()) {
      refuse("dimensions must be from 1 to {}, not {}", model.dimensions(), dimensions);
    }
    compute(
        *embedder, {.dimensions = dimensions}, array_of(texts, count, kMaxTexts, "texts"),
        [&](const std::string& text) { return model.read_text(text); }, vectors);
  });
}

thinbit_status thinbit_rerank(thinbit_embedder* embedder, const char* query,
                              const char* const* documents, std::size_t count, float* scores) {
  return guard([&] {
    Embedder& model = usable(embedder);
    const std::string question = required_text(query, "the query");
    const EmbeddingInput first = refusing([&] { return model.read_query(question); });
    compute(
        *embedder, {}, array_of(documents, count, kMaxTexts, "documents"),
        [&](const std::string& text) { return model.read_pair(first, text); }, scores);
  });
}
