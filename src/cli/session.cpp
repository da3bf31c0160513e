#include "cli/session.h"

#include <algorithm>

#include "cli/output.h"
#include "model/memory_plan.h"

namespace thinbit::cli {
namespace {

constexpr std::int64_t kMaxThreads = 1024;

}  // namespace

void DeviceFlags::declare(Flags& flags) {
  flags.push_back({"--device", "NAME", "auto, cpu, cuda or cuda:N (default auto)",
                   [this](std::string_view name) { wish = parse_device(name); }});
  flags.push_back(
      {"-t,--threads", "N", "CPU threads (default -1: all)", [this](std::string_view text) {
         threads = std::max(0, static_cast<int>(parse_integer(text, {-1, kMaxThreads})));
       }});
  flags.push_back(switch_flag("--no-graphs", no_graphs, "Launch GPU kernels one by one"));
}

BackendOptions DeviceFlags::backend_options() const {
  return {.threads = threads, .graphs = !no_graphs, .portable = cuda::portable_kernels_requested()};
}

Session::Session(const ModelSource& source, const DeviceFlags& device)
    : options_(device.backend_options()),
      device_(std::async(std::launch::async, [wish = device.wish] { return choose_device(wish); })),
      local_(source.locate(device.threads)),
      file_(local_.open()),
      summary_(file_.summary()),
      model_(file_.model()),
      weight_bytes_(weight_bytes_per_token(model_)),
      kv_bytes_(kv_bytes_per_token(model_)) {}

double Session::bytes_per_token(std::size_t position, std::size_t count) const {
  const double attended = static_cast<double>(position) + (static_cast<double>(count + 1) / 2);
  return static_cast<double>(weight_bytes_) + (attended * static_cast<double>(kv_bytes_));
}

void Session::load(std::size_t context) {
  capacity_ = full_capacity(1, context);
  const Device device = device_.get();
  if (!device.why_cpu.empty()) note("using the CPU: {}", device.why_cpu);
  if (!summary_.q2_layout.empty()) note("{}", summary_.q2_layout);
  if (context > model_.trained_context) {
    note("warning: a context of {} is beyond the {} that the model was trained for", context,
         model_.trained_context);
  }
  backend_ = make_backend(device, model_, capacity_, options_);
  load_seconds_ = since_located_.seconds();

  // Weights that were quantised while loading would otherwise be held twice.
  model_.body.clear();
  model_.head.clear();
  model_.storage.reset();

  const MemoryUse memory = backend_->memory_use();
  note("device: {}", backend_->description());
  note("loaded in {:.2f} s: {} of weights, {} of KV cache for {} tokens", load_seconds_,
       format_bytes(memory.weights), format_bytes(memory.kv_cache), context);
}

}  // namespace thinbit::cli
