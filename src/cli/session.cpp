#include "cli/session.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/error.h"
#include "cli/output.h"
#include "model/kv_names.h"
#include "model/memory_plan.h"

namespace thinbit::cli {
namespace {

constexpr std::size_t kGpuRows = 2048;
constexpr std::size_t kCpuRows = 64;
/// The least room that is worth starting with when replies have no limit.
constexpr std::size_t kLeastRoom = 256;
/// GPU memory that is left free for the desktop and other programs, unless --max-vram says more.
constexpr std::size_t kMargin = std::size_t{512} << 20;

std::size_t gpu_budget(int card, std::optional<std::size_t> max_vram) {
  const std::size_t free = cuda::free_bytes(card);
  return max_vram ? std::min(free, *max_vram) : free - std::min(free, kMargin);
}

}  // namespace

Session::Session(const ModelSource& source, const SessionFlags& flags)
    : flags_(flags),
      options_(flags.device.backend_options()),
      device_(std::async(std::launch::async, open_device, flags.device.wish)),
      local_(source.locate(flags.device.threads)),
      file_(local_.open()),
      summary_(file_.summary()),
      model_(file_.model()),
      weight_bytes_(weight_bytes_per_token(model_)),
      kv_bytes_(kv_bytes_per_token(model_, flags.kv_types)),
      state_bytes_(model_.state_bytes()) {}

double Session::bytes_per_token(std::size_t position, std::size_t count,
                                std::size_t streams) const {
  const double attended = static_cast<double>(position) + (static_cast<double>(count + 1) / 2);
  return (static_cast<double>(weight_bytes_) / static_cast<double>(streams)) +
         (attended * static_cast<double>(kv_bytes_)) + static_cast<double>(state_bytes_);
}

std::optional<std::size_t> Session::spare_gpu_bytes() const {
  const std::optional<int> card = device_.get().card;
  if (!card) return std::nullopt;
  const std::size_t budget = gpu_budget(*card, flags_.max_vram);
  return budget - std::min(budget, weight_bytes_);
}

Capacity Session::plan(const Needs& needs, const Device& device) const {
  const auto with_room = [&](std::size_t room) {
    if (!needs.open_ended) return needs.context;
    return std::min({needs.context + room, model_.trained_context, kMaxContext});
  };
  const std::size_t rows =
      flags_.batch_size.value_or(std::max(device.card ? kGpuRows : kCpuRows, needs.sequences));
  if (rows < needs.sequences) {
    fail("{} streams cannot decode together in batches of {}: raise -b", needs.sequences, rows);
  }
  Capacity wanted =
      full_capacity(needs.sequences, with_room(device.card ? kMaxContext : kComfortableRoom), rows);
  wanted.pages = std::min(wanted.pages, needs.pages);
  wanted.outputs = needs.outputs;
  wanted.snapshots = needs.snapshots;
  wanted.kv_types = flags_.kv_types;
  wanted = with_context(wanted, wanted.context);
  if (!device.card) return wanted;

  const Capacity planned = (needs.shared ? plan_shared_memory : plan_memory)(
      wanted, with_room(kLeastRoom), gpu_budget(*device.card, flags_.max_vram),
      [&](const Capacity& capacity) { return cuda::planned_memory(model_, capacity); });
  if (planned.base3) {
    note("GPU memory is short, so ternary weights stay in base 3, which is slower");
  }
  if (planned.rows < wanted.rows) {
    note("GPU memory is short, so batches have {} tokens instead of {}", planned.rows, wanted.rows);
  }
  return planned;
}

void Session::load(const Needs& needs) {
  const Device& device = device_.get();
  if (!device.why_cpu.empty()) note("using the CPU: {}", device.why_cpu);
  if (!device.card && flags_.max_vram) note("warning: --max-vram does not limit the CPU");
  if (!summary_.q2_layout.empty()) note("{}", summary_.q2_layout);
  capacity_ = plan(needs, device);
  if (capacity_.context > model_.trained_context) {
    note("warning: a context of {} is beyond the {} that the model was trained for",
         capacity_.context, model_.trained_context);
  }
  backend_ = make_backend(device, model_, capacity_, options_);
  load_seconds_ = since_located_.seconds();

  // Weights that were quantised while loading would otherwise be held twice.
  model_.body.clear();
  model_.head.clear();
  model_.storage.reset();
  report();
}

void Session::report() const {
  const MemoryUse memory = backend_->memory_use();
  note("device: {}, {} keys, {} values, batches of up to {}", backend_->description(),
       kv_type_name(capacity_.kv_types.keys), kv_type_name(capacity_.kv_types.values),
       capacity_.rows);
  const std::string state =
      memory.state == 0 ? "" : fmt::format("{} of recurrent state, ", format_bytes(memory.state));
  note("loaded in {:.2f} s: {} of weights, {} of scratch, {}{} of KV cache for {} tokens",
       load_seconds_, format_bytes(memory.weights), format_bytes(memory.scratch), state,
       format_bytes(memory.kv_cache), capacity_.context);
}

}  // namespace thinbit::cli
