#include "cli/flags/model_source.h"

#include <algorithm>
#include <utility>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/stopwatch.h"
#include "cli/flags/rope_flags.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"
#include "formats/gguf/q2_layout.h"
#include "formats/quantize/quantize.h"
#include "hub/hub.h"
#include "hub/selection.h"

namespace thinbit::cli {
namespace {

constexpr double kLeastSeconds = 0.1;  // a speed over less time means nothing

/// Shows downloads on standard error: a bar on a terminal, otherwise one line for each file.
FetchedModel download(const std::string& repository, bool offline, const ModelOptions& options) {
  HubSettings settings = HubSettings::from_environment();
  settings.offline = settings.offline || offline;

  std::string file;
  Stopwatch since_start;
  ProgressBar bar;
  const auto progress = [&](const DownloadProgress& now) {
    if (now.file != file) {
      bar.keep();
      file = now.file;
      since_start = {};
      note("downloading {} ({}, file {} of {})", file, format_bytes(now.total), now.file_index + 1,
           now.file_count);
    }
    if (!settings.progress_bars) return;
    const auto gained = static_cast<double>(now.done - std::min(now.done, now.resumed));
    bar.draw(now.done, now.total,
             fmt::format("{}  {:.1f} MB/s", format_bytes(now.done),
                         gained / 1e6 / std::max(since_start.seconds(), kLeastSeconds)));
  };
  const auto notice = [&](std::string_view text) {
    bar.keep();
    note("{}", text);
  };
  return fetch_model(repository, settings, {.progress = progress, .notice = notice}, options);
}

/// Empty if there is none.
std::filesystem::path projector_beside(const std::filesystem::path& model) {
  hub::Listing files;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(model.parent_path(), ignored)) {
    files.push_back({.path = entry.path().filename()});
  }
  const std::string name = hub::select_projector(files, "");
  return name.empty() ? std::filesystem::path() : model.parent_path() / name;
}

Flag image_tokens_flag(std::string name, std::optional<std::size_t>& target, std::string help) {
  return {std::move(name), "N", std::move(help), [&target](std::string_view text) {
            const std::int64_t count = parse_integer(text, {-1, kMaxImageTokens});
            target = count > 0 ? std::optional<std::size_t>(count) : std::nullopt;
          }};
}

}  // namespace

Flag q2_layout_flag(std::optional<std::string>& layout) {
  return {"--q2-layout", "NAME", "Read GGUF type 42 as g64, g128 or oxibonsai",
          [&layout](std::string_view name) {
            parse_q2_layout(name);
            layout = name;
          }};
}

void ModelSource::declare(Flags& flags) {
  flags.push_back(text_flag("-m,--model", "PATH", path_, "A GGUF file or a safetensors folder"));
  flags.push_back(text_flag("-hf,-hfr,--hf-repo", "REPO", repository_,
                            "A model on Hugging Face, as owner/repo[@revision][:quant]"));
  flags.push_back(text_flag("-hff,--hf-file", "FILE", file_,
                            "Its file or folder, by name, in place of :quant"));
  flags.push_back(switch_flag("--offline", offline_, "Use only models already downloaded"));
  // These two are checked as they are read, so that a slip does not wait for a download.
  flags.push_back({"--quant", "TYPE", "Quantise a safetensors model while loading, as in q8_0",
                   [this](std::string_view name) {
                     quantizable_type(name);
                     quant_ = name;
                   }});
  flags.push_back(q2_layout_flag(q2_layout_));
  if (parts_ != Parts::kTokenizer) declare_rope_flags(flags, rope_);
}

void ModelSource::declare_projector(Flags& flags) {
  takes_images_ = true;
  flags.push_back(text_flag("-mm,--mmproj", "FILE", projector_,
                            "A GGUF model's vision encoder; -hf fetches it"));
  flags.push_back({"--no-mmproj-auto,--no-mmproj", "", "Take no images",
                   [this](std::string_view) { drop_projector(); }});
  flags.push_back({"--no-mmproj-offload", "", "Encode images on the CPU, which saves GPU memory",
                   [this](std::string_view) { encodes_on_gpu_ = false; }});
  flags.push_back(image_tokens_flag("--image-min-tokens", image_tokens_.least,
                                    "Enlarge a smaller image (Qwen)"));
  flags.push_back(image_tokens_flag("--image-max-tokens", image_tokens_.most,
                                    "Most tokens for one image, which sets its resolution"));
}

ModelSource ModelSource::other(std::optional<std::string> path,
                               std::optional<std::string> repository) const {
  ModelSource source(parts_);
  source.path_ = std::move(path);
  source.repository_ = std::move(repository);
  source.offline_ = offline_;
  return source;
}

ModelSource ModelSource::offline() const {
  ModelSource source = *this;
  source.offline_ = true;
  return source;
}

ModelSource ModelSource::at(const std::filesystem::path& path, bool owns_folder) const {
  ModelSource source = offline();
  source.path_ = path;
  source.owns_folder_ = owns_folder && !std::filesystem::is_directory(path);
  (std::filesystem::is_directory(path) ? source.q2_layout_ : source.quant_).reset();
  return source;
}

std::string ModelSource::name() const {
  if (!path_) return repository_.value_or("");
  const std::filesystem::path path = std::filesystem::absolute(*path_).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

LocalModel ModelSource::locate(int threads) const {
  LoadOptions options{.quant = quant_.value_or(""),
                      .q2_layout = q2_layout_.value_or(""),
                      .threads = threads,
                      .rope = rope_};
  if (path_ && repository_) fail("-m and -hf both name a model: give only one");
  if (path_ && path_->empty()) fail("the path given to -m is empty");
  if (file_ && !repository_) fail("-hff names a file of a repository, so it needs -hf owner/repo");
  if (file_ && file_->empty()) fail("the name given to -hff is empty");
  const auto with_projector = [&](LocalModel model, std::function<std::filesystem::path()> usual) {
    model.needs_projector = projector_.has_value();
    model.locate_projector = std::move(usual);
    if (projector_) model.locate_projector = [path = *projector_] { return path; };
    return model;
  };
  if (path_) {
    const std::filesystem::path beside = owns_folder_ ? projector_beside(*path_) : "";
    if (beside.empty()) return with_projector({*path_, options}, nullptr);
    return with_projector({*path_, options}, [beside] { return std::filesystem::path(beside); });
  }
  if (!repository_) fail("name a model, with -m PATH or -hf owner/repo");

  const ModelUse use{.weights = parts_ != Parts::kTokenizer,
                     .tokenizer = parts_ != Parts::kWeights,
                     .quant = options.quant,
                     .q2_layout = options.q2_layout};
  const FetchedModel fetched = download(*repository_, offline_, {file_.value_or(""), use});
  if (!fetched.quantize_to.empty()) {
    if (quant_ && &tensor_type(*quant_) != &tensor_type(fetched.quantize_to)) {
      fail("-hf asks for {} but --quant for {}: give only one", fetched.quantize_to, *quant_);
    }
    options.quant = fetched.quantize_to;
  }
  const LocalModel model{
      .path = fetched.path, .options = options, .lacks_pooling = fetched.lacks_pooling};
  if (fetched.projector.empty()) return with_projector(model, nullptr);
  return with_projector(model, [fetched, offline = offline_] {
    return download(fetched.pinned, offline, {.file = fetched.projector}).path;
  });
}

}  // namespace thinbit::cli
