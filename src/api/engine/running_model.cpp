#include "api/engine/running_model.h"

#include <utility>

#include "api/arguments.h"
#include "api/engine/own_thread.h"
#include "backend/kv_names.h"
#include "base/os/text_file.h"
#include "formats/diagnostics.h"
#include "formats/gguf/q2_layout.h"
#include "formats/quantize/quantize.h"

namespace thinbit::api {
namespace {

/// A server takes all that the GPU has. A library leaves room for the rest of its program.
constexpr std::size_t kMostDefaultContext = 32'768;
constexpr std::size_t kMostDefaultSequences = 8;
constexpr std::size_t kMaxWaiting = 4096;

KvType kv_type_of(const char* name) { return name == nullptr ? KvType::kF16 : parse_kv_type(name); }

DraftSources read_drafts(const thinbit_model_options& options, int threads) {
  const std::string_view name = options.drafts == nullptr ? "auto" : options.drafts;
  if (name == "none") {
    if (options.draft_model != nullptr) refuse("a draft_model is of no use if drafts is none");
    return {};
  }
  if (name != "auto" && name != "ngram") {
    refuse("drafts must be auto, ngram or none, not '{}'", printable(name));
  }
  using enum DraftSources::Use;
  DraftSources sources{.lookup = name == "ngram" ? kAlways : kAuto,
                       .layer = kAuto,
                       .adaptive = options.no_draft_backoff == 0};
  if (options.draft_model != nullptr) {
    if (*options.draft_model == '\0') refuse("the path of the draft_model is empty");
    sources.locate_model = [model = LocalModel{options.draft_model, {.threads = threads}}] {
      return model;
    };
  }
  return sources;
}

}  // namespace

/// The options, checked before anything is read.
struct RunningModel::Settings {
  explicit Settings(const thinbit_model_options& options) {
    const auto threads =
        static_cast<int>(count_of(options.threads, kMaxThreads, "threads").value_or(0));
    placement = {.device = parse_device(options.device == nullptr ? "auto" : options.device),
                 .backend = {.threads = threads, .portable = cuda::portable_kernels_requested()},
                 .batch_size = count_of(options.batch_size, kMaxBatchSize, "batch_size"),
                 .kv_types = {kv_type_of(options.key_type), kv_type_of(options.value_type)},
                 .max_vram = count_of(options.max_vram, kUnlimited, "max_vram"),
                 .drafts = read_drafts(options, threads),
                 .images = ImageTokens{.most = count_of(options.image_max_tokens, kMaxImageTokens,
                                                        "image_max_tokens")}};
    if (options.mmproj != nullptr) projector = options.mmproj;
    serving = {.cache = count_of(options.context, kMaxContext, "context"),
               .sequences = count_of(options.sequences, kMaxSequences, "sequences"),
               .most_sequences = kMostDefaultSequences,
               .most_context = kMostDefaultContext};
    if (serving.sequences > placement.batch_size.value_or(kUnlimited)) {
      refuse("{} sequences cannot decode together with a batch_size of {}", options.sequences,
             options.batch_size);
    }
    file = {.quant = text_of(options.quant, "quant"),
            .q2_layout = text_of(options.q2_layout, "q2_layout"),
            .threads = threads};
    if (options.quant != nullptr) quantizable_type(file.quant);
    if (options.q2_layout != nullptr) parse_q2_layout(file.q2_layout);
    if (options.chat_template != nullptr) {
      std::string& source =
          defaults.chat_template.emplace(text_of(options.chat_template, "chat_template"));
      // A template that was read from a file may still have its mark, which would reach the prompt.
      if (source.starts_with(kUtf8Mark)) source.erase(0, kUtf8Mark.size());
    }
  }

  [[nodiscard]] LocalModel locate(const std::filesystem::path& path) const {
    LocalModel model{.path = path, .options = file, .needs_projector = projector.has_value()};
    if (projector) model.locate_projector = [named = projector] { return *named; };
    return model;
  }

  Placement placement;
  ServingOptions serving;
  LoadOptions file;
  std::optional<std::filesystem::path> projector;
  RequestDefaults defaults{.template_advice =
                               "load the model with a chat_template, or complete a text"};
};

std::shared_ptr<RunningModel> RunningModel::load(const std::filesystem::path& path,
                                                 const thinbit_model_options& options) {
  Settings settings = refusing([&] { return Settings(options); });
  return make_on_own_thread([&] {
    return std::shared_ptr<RunningModel>(new RunningModel(path, std::move(settings)), unload);
  });
}

void RunningModel::unload(RunningModel* model) noexcept {
  // In a child of fork its threads cannot be joined, and its GPU memory is another's.
  if (model->process_.is_current()) delete_on_own_thread(model);
}

RunningModel::RunningModel(const std::filesystem::path& path, Settings settings)
    : loaded_([&] { return settings.locate(path); },
              [&] {
                settings.placement.notice = [this](auto line) { notices_.append(line) += '\n'; };
                return settings.placement;
              }()),
      requests_(loaded_.make_request_builder(settings.defaults)) {
  if (settings.defaults.chat_template) refusing([&] { requests_.check_template(); });
  try {
    check_sampling(requests_.defaults().sampling.resolve());
  } catch (const Error& error) {
    notices_ +=
        fmt::format("requests must override the model's sampling defaults: {}\n", error.what());
  }
  loaded_.load(loaded_.serving_needs(settings.serving));
  device_ = loaded_.backend().description();
  info_ = {.name = loaded_.summary().name.c_str(),
           .device = device_.c_str(),
           .notices = notices_.c_str(),
           .parameters = loaded_.summary().parameters,
           .vocabulary = loaded_.model().vocabulary,
           .context = loaded_.capacity().context,
           .sequences = loaded_.capacity().sequences,
           .memory_bytes = loaded_.memory_bytes(),
           .gpu = loaded_.card().value_or(-1),
           .takes_images = loaded_.projector() != nullptr ? 1 : 0};
  engine_.emplace(loaded_.make_engine(), EngineThread::Options{.max_waiting = kMaxWaiting});
}

}  // namespace thinbit::api
