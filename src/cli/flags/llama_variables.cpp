#include "cli/flags/llama_variables.h"

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "base/os/environment.h"
#include "cli/terminal/output.h"

namespace thinbit::cli {
namespace {

constexpr std::string_view kVariablePrefix = "LLAMA_ARG_";

/// How a variable's value becomes a flag's.
enum class Reading : std::uint8_t {
  kText,
  kKey,        ///< text that does not count as unset when it is empty
  kSwitch,     ///< true gives the flag, and false leaves it out
  kOpposite,   ///< false gives the flag, and true leaves it out
  kOnlyTrue,   ///< true gives the flag, and false cannot be obeyed
  kOnlyFalse,  ///< false gives the flag, and true cannot be obeyed
};

struct Variable {
  std::string_view name;  ///< after the prefix
  std::string_view flag;
  Reading reading = Reading::kText;
  /// Other flags that override it, between spaces. "--name=value" does so only with that value.
  std::string_view overridden_by;
  std::string_view only_for;  ///< a command, where the flag means something else in another
};

using enum Reading;

constexpr auto kVariables = std::to_array<Variable>({
    {"MODEL", "--model", kText, "--hf-repo --hf-file --models-dir"},
    {"HF_REPO", "--hf-repo", kText, "--model --models-dir"},
    {"HF_FILE", "--hf-file", kText, "--model --hf-repo"},
    {"OFFLINE", "--offline", kSwitch},
    {"MMPROJ", "--mmproj", kText, "--model --hf-repo --no-mmproj"},
    {"MMPROJ_AUTO", "--no-mmproj", kOpposite, "--mmproj"},
    {"MMPROJ_OFFLOAD", "--no-mmproj-offload", kOpposite, "--mmproj-offload"},
    {"IMAGE_MIN_TOKENS", "--image-min-tokens"},
    {"IMAGE_MAX_TOKENS", "--image-max-tokens"},
    {"EMBEDDINGS", "--embeddings", kSwitch, "", "serve"},
    {"RERANKING", "--reranking", kSwitch, "", "serve"},
    {"POOLING", "--pooling", kText, "", "serve"},
    {"DEVICE", "--device", kText, "--n-gpu-layers=0"},
    {"N_GPU_LAYERS", "--n-gpu-layers", kText, "--device"},
    {"CPU_MOE", "--cpu-moe", kSwitch, "--n-cpu-moe"},
    {"N_CPU_MOE", "--n-cpu-moe", kText, "--cpu-moe"},
    {"MOE_CACHE_MIB", "--moe-cache-mib"},
    {"OVERRIDE_TENSOR", "--override-tensor"},
    {"THREADS", "--threads"},
    {"BATCH", "--batch-size", kText, "--ubatch-size"},
    {"UBATCH", "--ubatch-size", kText, "--batch-size"},
    {"CACHE_TYPE_K", "--cache-type-k"},
    {"CACHE_TYPE_V", "--cache-type-v"},
    {"CTX_SIZE", "--ctx-size"},
    {"N_PREDICT", "--n-predict"},
    {"TEMPERATURE", "--temp"},
    {"TOP_K", "--top-k"},
    {"TOP_P", "--top-p"},
    {"MIN_P", "--min-p"},
    {"REPEAT_PENALTY", "--repeat-penalty"},
    {"PRESENCE_PENALTY", "--presence-penalty"},
    {"FREQUENCY_PENALTY", "--frequency-penalty"},
    {"MAIN_GPU", "--main-gpu", kText, "--device"},
    {"ROPE_SCALING_TYPE", "--rope-scaling"},
    {"ROPE_SCALE", "--rope-scale", kText, "--rope-freq-scale"},
    {"ROPE_FREQ_SCALE", "--rope-freq-scale", kText, "--rope-scale"},
    {"ROPE_FREQ_BASE", "--rope-freq-base"},
    {"YARN_ORIG_CTX", "--yarn-orig-ctx"},
    {"CHAT_TEMPLATE", "--chat-template", kText, "--raw --chat-template-file"},
    {"CHAT_TEMPLATE_FILE", "--chat-template-file", kText, "--raw --chat-template"},
    {"CHAT_TEMPLATE_KWARGS", "--chat-template-kwargs", kText, "--raw"},
    {"REASONING", "--reasoning", kText, "--raw"},
    {"REASONING_EFFORT", "--reasoning-effort", kText, "--raw"},
    {"THINK", "--reasoning-format", kText, "--raw"},
    {"THINK_BUDGET", "--reasoning-budget", kText, "--raw"},
    {"SPEC_TYPE", "--spec-type", kText, "--spec-default"},
    {"SPEC_DRAFT_MODEL", "--spec-draft-model", kText,
     "--spec-draft-hf --spec-type=none --spec-type=draft-mtp"},
    {"SPEC_DRAFT_HF_REPO", "--spec-draft-hf", kText,
     "--spec-draft-model --spec-type=none --spec-type=draft-mtp"},
    {"DRAFT_MAX", "--draft-max"},
    {"SPEC_DRAFT_N_MAX", "--spec-draft-n-max"},
    {"HOST", "--host"},
    {"PORT", "--port"},
    {"ALIAS", "--alias"},
    {"TIMEOUT", "--timeout"},
    {"N_PARALLEL", "--parallel", kText, "", "serve"},
    {"API_KEY", "--api-key", kKey},
    {"API_KEY_FILE", "--api-key-file", kKey},
    {"CORS_ORIGINS", "--cors-origins"},
    {"MODELS_DIR", "--models-dir", kText, "--model --hf-repo"},
    {"MODELS_MAX", "--models-max"},
    {"MODELS_AUTOLOAD", "--no-models-autoload", kOpposite},
    {"CACHE_PROMPT", "--no-cache-prompt", kOpposite},
    {"ENDPOINT_SLOTS", "--no-slots", kOpposite},
    {"UI", "--no-ui", kOpposite},
    {"WEBUI", "--no-ui", kOpposite},
    {"NO_WEBUI", "--no-ui", kSwitch},
    {"FLASH_ATTN", "--flash-attn"},
    {"JINJA", "--jinja", kOnlyTrue},
    {"ENDPOINT_METRICS", "--metrics", kOnlyTrue},
    {"CONT_BATCHING", "--cont-batching", kOnlyTrue},
    {"KV_UNIFIED", "--kv-unified", kOnlyTrue},
    {"CONTEXT_SHIFT", "--no-context-shift", kOnlyFalse},
    {"NO_CONTEXT_SHIFT", "--no-context-shift", kOnlyTrue},
});

std::string full_name(std::string_view name) { return fmt::format("{}{}", kVariablePrefix, name); }

bool is_given(std::span<const GivenFlag> given, std::string_view pattern) {
  const std::size_t equals = pattern.find('=');
  return std::ranges::any_of(given, [&](const GivenFlag& one) {
    return has_name(*one.flag, pattern.substr(0, equals)) &&
           (equals == std::string_view::npos || one.value == pattern.substr(equals + 1));
  });
}

bool is_overridden(const Variable& variable, std::span<const GivenFlag> given) {
  return is_given(given, variable.flag) ||
         std::ranges::any_of(split(variable.overridden_by, ' '),
                             [&](const std::string& flag) { return is_given(given, flag); });
}

/// False if the value asks for what the flag cannot give.
bool obey(const Variable& variable, const std::string& value, const Flag& flag) {
  if (!flag.value_name.empty()) {
    if (value.empty()) fail("it is set, but empty");
    flag.set(value);
    return true;
  }
  const std::optional<bool> truth = parse_truth(value);
  if (!truth) fail("'{}' is neither 1, true, on or enabled, nor the opposite of one", value);
  const bool gives_flag =
      *truth != (variable.reading == kOnlyFalse || variable.reading == kOpposite);
  if (gives_flag) flag.set("");
  return gives_flag || variable.reading == kSwitch || variable.reading == kOpposite;
}

/// Ignoring one of these would leave a server more open than its owner believes.
void refuse_missing_protection(const Variables& ignored, bool allows_origins) {
  for (const auto& variable : ignored) {
    const std::string& name = variable.first;
    const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
    if (has("_SSL_") || has("_TLS_")) {
      fail("{} asks for TLS, which thinbit lacks: unset it, and put a proxy with TLS in front",
           name);
    }
    if (has("_API_KEY")) fail("{} is not known: give keys in LLAMA_API_KEY or --api-key", name);
    if (allows_origins && (has("_CORS_METHODS") || has("_CORS_HEADERS"))) {
      fail("{} cannot be obeyed: an allowed origin may send any request. Unset it, or allow none",
           name);
    }
  }
}

void append_name(std::string& list, std::string_view name) {
  list += fmt::format("{}{}", list.empty() ? "" : ", ", name);
}

}  // namespace

void apply_llama_variables(std::string_view command, const Flags& flags,
                           std::span<const GivenFlag> given) {
  Variables left = variables_starting_with(kVariablePrefix);
  const auto origins = left.find(full_name("CORS_ORIGINS"));
  const bool allows_origins =
      is_given(given, "--cors-origins") ||
      (origins != left.end() && !origins->second.empty() && origins->second != "localhost");

  std::string obeyed;
  std::string overridden;
  for (const Variable& variable : kVariables) {
    const auto found = left.find(full_name(variable.name));
    const Flag* flag = find_flag(flags, variable.flag);
    if (found == left.end() || flag == nullptr) continue;
    if (!variable.only_for.empty() && variable.only_for != command) continue;
    const auto& [name, value] = *found;
    if (value.empty() && variable.reading != kKey) continue;
    if (is_overridden(variable, given)) {
      append_name(overridden, name);
    } else {
      try {
        if (!obey(variable, value, *flag)) continue;
      } catch (const Error& error) {
        fail("{}: {}", name, error.what());
      }
      append_name(obeyed, name);
    }
    left.erase(found);
  }
  // Compose files pass on a variable that nobody set as an empty one.
  std::erase_if(left, [](const auto& variable) { return variable.second.empty(); });
  if (command == "serve") refuse_missing_protection(left, allows_origins);

  // Only names are shown, since a value may be a secret.
  std::string ignored;
  for (const auto& [name, value] : left) append_name(ignored, name);
  if (!obeyed.empty()) note("from the environment: {}", obeyed);
  if (!overridden.empty()) note("overridden by flags: {}", overridden);
  if (!ignored.empty()) note("warning: ignored, as {} has no such setting: {}", command, ignored);
}

}  // namespace thinbit::cli
