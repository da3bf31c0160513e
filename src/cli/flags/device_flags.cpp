#include "cli/flags/device_flags.h"

#include <algorithm>

#include "backend/kv_names.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "cli/flags/offload_flags.h"
#include "cli/terminal/output.h"

namespace thinbit::cli {
namespace {

/// Takes llama.cpp's names too.
DeviceRequest parse_device_name(std::string_view name) {
  if (name == "none" || name == "CPU") return parse_device("cpu");
  if (name.find(',') != std::string_view::npos) fail("a model runs on one card: name only one");
  return parse_device(name.starts_with("CUDA") ? fmt::format("cuda:{}", name.substr(4))
                                               : std::string(name));
}

/// llama.cpp's other types become the next more exact one, or the most exact.
KvType parse_cache_type(std::string_view name) {
  const bool is_float = name == "f32" || name == "bf16";
  if (!is_float && name != "q4_1" && name != "iq4_nl" && name != "q5_0" && name != "q5_1")
    return parse_kv_type(name);
  const KvType type = is_float ? KvType::kF16 : KvType::kQ8;
  note("there is no {} cache, so it is {}", name, kv_type_name(type));
  return type;
}

}  // namespace

Flag threads_flag(int& threads) {
  return {"-t,--threads", "N", "CPU threads (default -1: all)", [&threads](std::string_view text) {
            threads = std::max(0, static_cast<int>(parse_integer(text, {-1, kMaxThreads})));
          }};
}

void declare_device_flags(Flags& flags, DeviceRequest& device, BackendOptions& backend) {
  flags.push_back({"-dev,--device", "NAME", "auto, cpu, cuda or cuda:N (default auto)",
                   [&](std::string_view name) { device = parse_device_name(name); }});
  flags.push_back(
      {"-mg,--main-gpu", "N", "The card, unless --device says which", [&](std::string_view text) {
         const auto card = static_cast<int>(parse_integer(text, {0, 1023}));
         // Card 0 is llama.cpp's default, which asks for no GPU where there is none.
         if (card > 0 && !device.card && device.kind != DeviceRequest::Kind::kCpu)
           device = {.kind = DeviceRequest::Kind::kCuda, .card = card};
       }});
  flags.push_back(threads_flag(backend.threads));
  flags.push_back({"--no-graphs", "", "Launch GPU kernels one by one",
                   [&](std::string_view) { backend.graphs = false; }});
  flags.push_back({"--no-resident", "", "Decode with a GPU kernel for each step",
                   [&](std::string_view) { backend.resident = false; }});
}

void declare_placement_flags(Flags& flags, Placement& placement) {
  declare_device_flags(flags, placement.device, placement.backend);
  // llama.cpp computes the smaller of its two batch sizes at once.
  const auto limit_batch = [&](std::string_view text) {
    const auto size = static_cast<std::size_t>(parse_integer(text, {1, kMaxBatchSize}));
    placement.batch_size = std::min(size, placement.batch_size.value_or(size));
  };
  flags.push_back({"-b,--batch-size", "N",
                   "Most tokens computed at once (default 2048; CPU: 64, or 512 with experts)",
                   limit_batch});
  flags.push_back(
      {"-ub,--ubatch-size", "N", "The same; the smaller of the two counts", limit_batch});
  flags.push_back(
      {"-ctk,--cache-type-k", "TYPE", "Cached keys: f16 (default), q8_0 or q4_0",
       [&](std::string_view name) { placement.kv_types.keys = parse_cache_type(name); }});
  flags.push_back(
      {"-ctv,--cache-type-v", "TYPE", "Cached values, likewise",
       [&](std::string_view name) { placement.kv_types.values = parse_cache_type(name); }});
  flags.push_back({"--max-vram", "SIZE",
                   "Most GPU memory to take beyond the CUDA context, such as 7.2GiB",
                   [&](std::string_view text) { placement.max_vram = parse_bytes(text); }});
  declare_offload_flags(flags, placement);
}

}  // namespace thinbit::cli
