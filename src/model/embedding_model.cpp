#include "model/embedding_model.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/os/text_file.h"
#include "formats/diagnostics.h"
#include "formats/gguf/gguf.h"
#include "formats/json_file.h"
#include "model/hf_config.h"

namespace thinbit {
namespace {

namespace fs = std::filesystem;

constexpr const char* kModules = "modules.json";

struct PoolingName {
  Pool::Kind kind;
  std::string_view name;
  std::string_view mode;  ///< in `sentence-transformers`
  const char* mode_key;   ///< the same, in its older files
};

/// In the order of GGUF's pooling_type, from 1 on.
constexpr auto kPoolings = std::to_array<PoolingName>({
    {Pool::Kind::kMean, "mean", "mean", "pooling_mode_mean_tokens"},
    {Pool::Kind::kFirst, "cls", "cls", "pooling_mode_cls_token"},
    {Pool::Kind::kLast, "last", "lasttoken", "pooling_mode_lasttoken"},
});

struct Declared : PoolingChoices {
  std::optional<std::size_t> most_tokens;
  bool lowers_case = false;
};

bool has_file(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

std::int64_t pooling_type(const Metadata& metadata) {
  const auto family = metadata.find<std::string_view>("general.architecture").value_or("");
  return metadata.find<std::int64_t>(fmt::format("{}.pooling_type", family)).value_or(0);
}

/// No key says whether to normalise, and llama-server does.
Declared read_keys(const Metadata& metadata, bool ranks) {
  const std::int64_t type = pooling_type(metadata);
  if (type <= 0 || ranks) return {{.normalizes = true}};
  if (std::cmp_greater(type, kPoolings.size())) {
    fail("pooling_type {} is not supported: the only rerankers that are have BERT's classifier",
         type);
  }
  return {{kPoolings[static_cast<std::size_t>(type - 1)].kind, true}};
}

Pool::Kind read_pooling(const fs::path& path) {
  const nlohmann::json json = read_json_file(path, kMaxConfigJsonBytes);
  const HfConfig config{.json = json, .file = path.string()};
  std::vector<std::string> modes = config.names();
  std::erase_if(modes, [&](const std::string& key) {
    return !key.starts_with("pooling_mode") || !config.is_on(key.c_str());
  });
  for (const PoolingName& known : kPoolings) {
    if (modes.size() != 1) break;
    if (modes[0] == known.mode_key || json[modes[0]] == std::string(known.mode)) return known.kind;
  }
  fail("{} asks for a pooling other than one of mean, CLS and last token", path.string());
}

/// Empty if the folder has no list.
nlohmann::json list_modules(const fs::path& folder) {
  const fs::path path = folder / kModules;
  if (!has_file(path)) return {};
  const std::string list = read_text_file(path, kMaxConfigJsonBytes);
  return parse_json_object(fmt::format(R"({{"":{}}})", list), path.string()).front();
}

bool is_pooling_module(const nlohmann::json& entry) {
  return HfConfig{.json = entry, .file = kModules}.text("type").ends_with(".Pooling");
}

void read_modules(const fs::path& folder, Declared& declared) {
  for (const nlohmann::json& entry : list_modules(folder)) {
    const HfConfig module{.json = entry, .file = kModules};
    const std::string type = module.text("type");
    if (is_pooling_module(entry)) {
      declared.pooling =
          read_pooling(folder / fs::path(module.text("path")).filename() / "config.json");
    } else if (type.ends_with(".Normalize")) {
      declared.normalizes = true;
    } else if (!type.ends_with(".Transformer")) {
      module.refuse("type", "a module other than pooling and normalising");
    }
  }
}

/// A plain BERT folder has its mean taken, as `sentence-transformers` would.
Declared read_folder(const fs::path& folder, bool is_encoder) {
  Declared declared;
  if (is_encoder) declared.pooling = Pool::Kind::kMean;
  read_modules(folder, declared);
  if (const char* name = "sentence_bert_config.json"; has_file(folder / name)) {
    const nlohmann::json json = read_json_file(folder / name, kMaxConfigJsonBytes);
    const HfConfig config{.json = json, .file = name};
    declared.most_tokens = config.count("max_seq_length", kMaxTrainedContext, kMaxTrainedContext);
    declared.lowers_case = config.flag("do_lower_case", false);
  }
  return declared;
}

/// Replaces a decoder's head with the pooling of what that head would have read.
void pool_hidden_states(Model& model, Pool::Kind kind) {
  const auto* head = std::get_if<Projection>(&model.head.front());
  if (head == nullptr || head->output != model.logits) {
    fail("a model whose last layers share KV caches cannot make embeddings");
  }
  const std::size_t size = head->matrices.front().columns;
  const BufferId normed = model.buffer_sizes.size();
  const BufferId pooled = normed + 1;
  model.buffer_sizes.resize(pooled + 1, size);
  model.buffer_sizes[model.logits] = size;
  model.body.emplace_back(Combine{
      .label = "norm", .input = head->input, .size = size, .norm = head->norm, .output = normed});
  model.body.emplace_back(Pool{.kind = kind, .input = normed, .size = size, .output = pooled});
  model.head = {Combine{.label = "output", .input = pooled, .size = size, .output = model.logits}};
}

}  // namespace

Pool::Kind parse_pooling(std::string_view name) {
  const auto* found = std::ranges::find(kPoolings, name, &PoolingName::name);
  if (found == kPoolings.end()) fail("the pooling '{}' is not mean, cls or last", printable(name));
  return found->kind;
}

std::string_view pooling_name(Pool::Kind kind) {
  return std::ranges::find(kPoolings, kind, &PoolingName::kind)->name;
}

bool is_embedding_model(const ModelFile& file) {
  try {
    if (!file.checkpoint().hyperparameters.generates) return true;
    return file.gguf() ? pooling_type(file.gguf()->metadata()) > 0
                       : std::ranges::any_of(list_modules(file.folder()), is_pooling_module);
  } catch (const Error&) {
    return false;  // if the fault matters for text, loading the model gives it
  }
}

EmbeddingModel read_embedding_model(const ModelFile& file, const PoolingChoices& choices) {
  EmbeddingModel result{.model = file.model()};
  const Checkpoint checkpoint = file.checkpoint();
  const bool is_encoder = checkpoint.hyperparameters.architecture.is_encoder;
  result.ranks = is_encoder && checkpoint.tensors.find("cls.output.weight") != nullptr;
  const Declared declared = file.gguf() ? read_keys(file.gguf()->metadata(), result.ranks)
                                        : read_folder(file.folder(), is_encoder);
  if (result.ranks && choices.pooling)
    fail("the model is a reranker, so it takes no other pooling");
  if (!result.ranks && !choices.pooling && !declared.pooling) {
    fail("the model's files name no pooling: give --pooling mean, cls or last");
  }
  result.pooling =
      result.ranks ? Pool::Kind::kFirst : *(choices.pooling ? choices.pooling : declared.pooling);
  result.normalizes = !result.ranks && choices.normalizes.value_or(declared.normalizes == true);
  result.lowers_case = declared.lowers_case;
  result.most_tokens =
      std::min(result.model.trained_context, declared.most_tokens.value_or(SIZE_MAX));
  if (!is_encoder) {
    pool_hidden_states(result.model, result.pooling);
    return result;
  }
  std::get<Pool>(result.model.body.back()).kind = result.pooling;
  return result;
}

}  // namespace thinbit
