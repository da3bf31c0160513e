#include "cli/flags/llama_flags.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/parse_number.h"
#include "cli/terminal/output.h"

namespace thinbit::cli {
namespace {

enum class Treatment : std::uint8_t {
  kAlways,   ///< it asks for what happens anyway
  kIgnored,  ///< it only tunes llama.cpp's internals
  kRefused,
};

struct Group {
  Treatment treatment;
  std::string_view reason;
  /// Between spaces. Each has its names with commas between, the last of them long; then "=" if it
  /// takes a value, or "=?" if it may; then, between bars, the values that ask for nothing.
  std::string_view flags;
};

using enum Treatment;

// docs/llama-cpp.md has a row for each.
constexpr auto kGroups = std::to_array<Group>({
    {kAlways, "",
     "--jinja --metrics -cb,--cont-batching -kvu,--kv-unified --no-context-shift --slots "
     "--ui,--webui --cache-prompt --models-autoload -kvo,--kv-offload --prefill-assistant "
     "--no-skip-chat-parsing --no-escape --no-display-prompt -cnv,--conversation -i,--interactive "
     "-if,--interactive-first -st,--single-turn -bs,--backend-sampling --show-timings "
     "--mmproj-auto --mmproj-offload --no-mmproj-offload -no-ag,--no-agent "
     "--no-ui-mcp-proxy,--no-webui-mcp-proxy "
     "--no-cors-credentials"},
    {kIgnored, "attention is always fused", "-fa,--flash-attn=?on|auto|1|true|enabled|-1"},
    {kIgnored, "the chat template itself is rendered, not a built-in likeness", "--no-jinja"},
    {kIgnored, "it tunes llama.cpp's threads",
     "-tb,--threads-batch= --threads-http= -C,--cpu-mask= -Cr,--cpu-range= --cpu-strict= --prio= "
     "--poll= -Cb,--cpu-mask-batch= -Crb,--cpu-range-batch= --cpu-strict-batch= --prio-batch= "
     "--poll-batch= --numa="},
    {kIgnored, "it tunes how llama.cpp loads weights",
     "--mlock --mmap --no-mmap -dio,--direct-io -ndio,--no-direct-io -lm,--load-mode= "
     "-lzm,--lazy-mode= --repack -nr,--no-repack --no-host --warmup --no-warmup --check-tensors"},
    {kIgnored, "memory is planned for one card, within --max-vram",
     "-fit,--fit= -fitt,--fit-target= -fitc,--fit-ctx= -sm,--split-mode= -ts,--tensor-split= "
     "-nkvo,--no-kv-offload --op-offload --no-op-offload -ncffn,--n-cpu-ffn= "
     "--moe-cache-cpu-share= --models-memory-margin="},
    {kIgnored, "all requests share one cache, which keeps what it can",
     "--cache-reuse= -cram,--cache-ram= -dt,--defrag-thold= --swa-full "
     "-ctxcp,--swa-checkpoints,--ctx-checkpoints= -cms,--checkpoint-min-step= "
     "-no-kvu,--no-kv-unified -nocb,--no-cont-batching --cache-idle-slots --no-cache-idle-slots "
     "-sps,--slot-prompt-similarity= --slot-save-path= --prompt-cache= --prompt-cache-all "
     "--prompt-cache-ro --keep="},
    {kIgnored, "drafts tune themselves, on the model's device",
     "--draft-min,--draft-n-min,--spec-draft-n-min= --draft-p-min,--spec-draft-p-min= "
     "--draft-p-split,--spec-draft-p-split= -cd,--ctx-size-draft= --spec-draft-n-ubatch= "
     "-ngld,--gpu-layers-draft,--n-gpu-layers-draft,--spec-draft-ngl= "
     "-devd,--device-draft,--spec-draft-device= -td,--threads-draft,--spec-draft-threads= "
     "-tbd,--threads-batch-draft,--spec-draft-threads-batch= "
     "-ctkd,--cache-type-k-draft,--spec-draft-type-k= "
     "-ctvd,--cache-type-v-draft,--spec-draft-type-v= "
     "-otd,--override-tensor-draft,--spec-draft-override-tensor= "
     "-cmoed,--cpu-moe-draft,--spec-draft-cpu-moe "
     "-ncmoed,--n-cpu-moe-draft,--spec-draft-n-cpu-moe= "
     "--spec-draft-sampling= --spec-draft-backend-sampling --no-spec-draft-backend-sampling "
     "-lcs,--lookup-cache-static= -lcd,--lookup-cache-dynamic= --spec-ngram-size-n= "
     "--spec-ngram-size-m= --spec-ngram-min-hits= --spec-ngram-mod-n-min= --spec-ngram-mod-n-max= "
     "--spec-ngram-mod-n-match= --spec-ngram-simple-size-n= --spec-ngram-simple-size-m= "
     "--spec-ngram-simple-min-hits= --spec-ngram-map-k-size-n= --spec-ngram-map-k-size-m= "
     "--spec-ngram-map-k-min-hits= --spec-ngram-map-k4v-size-n= --spec-ngram-map-k4v-size-m= "
     "--spec-ngram-map-k4v-min-hits="},
    {kIgnored, "the log is plain lines on standard error",
     "--log-disable --log-format= --log-file= --log-jsonl --no-log-jsonl --log-colors=? "
     "--log-prefix "
     "--no-log-prefix --log-timestamps --no-log-timestamps -lv,--log-verbosity,--verbosity= "
     "-v,--log-verbose,--verbose --verbose-prompt --perf --no-perf --no-show-timings"},
    {kIgnored, "it is for llama.cpp's own display",
     "-co,--color=? --simple-io -mli,--multiline-input --display-prompt --reasoning-format= "
     "--webui-config,--ui-config= --webui-config-file,--ui-config-file= --tags= "
     "--sse-ping-interval="},
    {kIgnored, "it tunes something that is off",
     "--mirostat-lr= --mirostat-ent= --dynatemp-exp= --adaptive-decay="},

    {kRefused, "there is no such sampler",
     "--mirostat=0 --dynatemp-range=0 --adaptive-target=-1 --tfs=1"},
    {kRefused, "adapters are not applied: merge them into the model's file",
     "--lora= --lora-scaled= --lora-init-without-apply --control-vector= --control-vector-scaled="},
    {kRefused, "only text and images go in", "--audio,--video="},
    {kRefused,
     "it is for `thinbit run` and `chat`: a server takes images from each request, as bytes",
     "--image= --media-path="},
    {kRefused, "it is for `thinbit serve`",
     "--embedding,--embeddings --rerank,--reranking --pooling= --embd-normalize="},
    {kRefused, "a prompt is never cut: raise -c", "--context-shift -gan,--grp-attn-n=1"},
    {kRefused, "the model's file decides this",
     "--override-kv= --yarn-ext-factor=-1 --yarn-attn-factor=1|-1 --yarn-beta-slow=1|-1 "
     "--yarn-beta-fast=32|-1"},
    {kRefused, "prompts and replies follow the chat template: see --chat-template",
     "--in-prefix= --in-suffix= --in-prefix-bos --skip-chat-parsing "
     "--no-prefill-assistant --reasoning-budget-message= --reasoning-preserve "
     "--no-reasoning-preserve -sp,--special --spm-infill"},
    {kRefused, "a server takes this from each request",
     "--grammar= --grammar-file= -j,--json-schema= -jf,--json-schema-file= -l,--logit-bias= "
     "-r,--reverse-prompt= --ignore-eos"},
    {kRefused, "it is for `thinbit run`, which answers one prompt",
     "-p,--prompt= -f,--file= -e,--escape -no-cnv,--no-conversation"},
    {kRefused, "it takes a proxy in front of the server",
     "--ssl-key-file= --ssl-cert-file= --api-prefix= --path= --reuse-port --cors-methods= "
     "--cors-headers= --cors-credentials"},
    {kRefused, "the server runs no tools, and no client can change its settings",
     "--tools= -ag,--agent --mcp-servers-config= --mcp-servers-json= "
     "--webui-mcp-proxy,--ui-mcp-proxy --props --connect"},
    {kRefused, "models come from -m, -hf and --models-dir, and run on this machine",
     "-mu,--model-url= -mmu,--mmproj-url= -dr,--docker-repo= --models-preset= --rpc= "
     "--server-base= "
     "--fim-qwen-1.5b-default --fim-qwen-3b-default --fim-qwen-7b-default --fim-qwen-7b-spec "
     "--fim-qwen-14b-spec --fim-qwen-30b-default --gpt-oss-20b-default --gpt-oss-120b-default"},
    {kRefused, "other users can read a command line: set HF_TOKEN", "-hft,--hf-token="},
    {kRefused, "`thinbit doctor` lists them", "--list-devices"},
});

bool asks_for_nothing(std::string_view neutral_values, std::string_view value) {
  const std::optional<double> number = parse_number<double>(value);
  return !neutral_values.empty() &&
         std::ranges::any_of(split(neutral_values, '|'), [&](const std::string& neutral) {
           return neutral == value || (number && number == parse_number<double>(neutral));
         });
}

Flag make_flag(const Group& group, std::string_view entry) {
  const std::size_t equals = std::min(entry.find('='), entry.size());
  Flag flag{.names = std::string(entry.substr(0, equals))};
  std::string_view neutral = entry.substr(equals);
  if (!neutral.empty()) {
    const bool is_optional = neutral.starts_with("=?");
    flag.value_name = is_optional ? kOptionalMode : "VALUE";
    neutral.remove_prefix(is_optional ? 2 : 1);
  }
  flag.set = [&group, name = split(flag.names, ',').back(),
              neutral = std::string(neutral)](std::string_view value) {
    if (group.treatment == kAlways || asks_for_nothing(neutral, value)) return;
    if (group.treatment == kRefused) fail("not supported: {}", group.reason);
    note("{} is ignored: {}", name, group.reason);
  };
  return flag;
}

}  // namespace

void declare_llama_flags(Flags& flags) {
  for (const Group& group : kGroups) {
    for (const std::string& entry : split(group.flags, ' ')) {
      Flag flag = make_flag(group, entry);
      if (find_flag(flags, split(flag.names, ',').back()) == nullptr)
        flags.push_back(std::move(flag));
    }
  }
}

}  // namespace thinbit::cli
