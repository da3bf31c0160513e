#include "engine/loaded_model.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/portable.h"
#include "model/memory_plan.h"

namespace thinbit {
namespace {

constexpr std::size_t kGpuRows = 2048;
constexpr std::size_t kCpuRows = 64;
constexpr std::size_t kGpuSequences = 32;
constexpr std::size_t kCpuSequences = 8;
/// Nothing bounds the CPU's cache but this, and in time the prefix cache fills it.
constexpr std::size_t kCpuContext = 32'768;
/// A conversation resumes from the end of its system prompt, its last prompt or its last reply.
constexpr std::size_t kSnapshotsPerSequence = 3;
/// The least room that is worth starting with when replies have no limit.
constexpr std::size_t kLeastRoom = 256;
/// GPU memory that is left free for the desktop and other programs, unless --max-vram says more.
constexpr std::size_t kMargin = std::size_t{512} << 20;

std::size_t gpu_budget(int card, std::optional<std::size_t> max_vram) {
  const std::size_t free = cuda::free_bytes(card);
  return max_vram ? std::min(free, *max_vram) : free - std::min(free, kMargin);
}

}  // namespace

LoadedModel::LoadedModel(const std::function<LocalModel()>& locate, Placement placement)
    : placement_(std::move(placement)),
      device_(std::async(std::launch::async, open_device, placement_.device)),
      local_(locate()),
      file_(local_.open()),
      summary_(file_.summary()),
      model_(file_.model()),
      weight_bytes_(weight_bytes_per_token(model_)),
      kv_bytes_(kv_bytes_per_token(model_, placement_.kv_types)),
      state_bytes_(model_.state_bytes()) {}

double LoadedModel::bytes_per_token(std::size_t position, std::size_t count,
                                    std::size_t streams) const {
  const double attended = static_cast<double>(position) + (static_cast<double>(count + 1) / 2);
  return (static_cast<double>(weight_bytes_) / static_cast<double>(streams)) +
         (attended * static_cast<double>(kv_bytes_)) + static_cast<double>(state_bytes_);
}

std::optional<std::size_t> LoadedModel::spare_gpu_bytes() const {
  if (!card()) return std::nullopt;
  const std::size_t budget = gpu_budget(*card(), placement_.max_vram);
  return budget - std::min(budget, weight_bytes_);
}

/// Recurrent states and their snapshots get at most a third of the memory beside the weights.
std::size_t LoadedModel::default_sequences() const {
  const std::optional<std::size_t> spare = spare_gpu_bytes();
  const std::size_t most =
      std::min(spare ? kGpuSequences : kCpuSequences, placement_.batch_size.value_or(kUnlimited));
  const std::size_t each = state_bytes_ * (1 + kSnapshotsPerSequence);
  return spare && each > 0 ? std::clamp<std::size_t>(*spare / 3 / each, 1, most) : most;
}

Needs LoadedModel::shared_needs(const Sharing& sharing) const {
  Needs needs{.shared = true};
  if (sharing.cache || !card()) {
    const std::size_t cache = sharing.cache.value_or(kCpuContext);
    needs.context = std::min(cache, model_.trained_context);
    needs.pages = ceil_div(cache, kPageTokens);
  } else {
    needs.open_ended = true;
    needs.most_context = sharing.most_context;
    needs.pages = ceil_div(sharing.most_context, kPageTokens);
  }
  needs.sequences = needs.outputs =
      sharing.sequences.value_or(std::min(default_sequences(), sharing.most_sequences));
  if (state_bytes_ > 0) {
    needs.snapshots = sharing.snapshots.value_or((kSnapshotsPerSequence * needs.sequences) + 2);
  }
  return needs;
}

Capacity LoadedModel::plan(const Needs& needs, const Device& device) const {
  const auto with_room = [&](std::size_t room) {
    if (!needs.open_ended) return needs.context;
    return std::min({needs.context + room, model_.trained_context, needs.most_context});
  };
  const std::size_t rows =
      placement_.batch_size.value_or(std::max(device.card ? kGpuRows : kCpuRows, needs.sequences));
  if (rows < needs.sequences) {
    fail("{} streams cannot decode together in batches of {}: raise -b", needs.sequences, rows);
  }
  Capacity wanted =
      full_capacity(needs.sequences, with_room(device.card ? kMaxContext : kComfortableRoom), rows);
  wanted.pages = std::min(wanted.pages, needs.pages);
  wanted.outputs = needs.outputs;
  wanted.snapshots = needs.snapshots;
  wanted.kv_types = placement_.kv_types;
  wanted = with_context(wanted, wanted.context);
  if (!device.card) return wanted;

  const Capacity planned = (needs.shared ? plan_shared_memory : plan_memory)(
      wanted, with_room(kLeastRoom), gpu_budget(*device.card, placement_.max_vram),
      [&](const Capacity& capacity) { return cuda::planned_memory(model_, capacity); });
  if (planned.base3) {
    placement_.notice("GPU memory is short, so ternary weights stay in base 3, which is slower");
  }
  if (planned.rows < wanted.rows) {
    placement_.notice(fmt::format("GPU memory is short, so batches have {} tokens instead of {}",
                                  planned.rows, wanted.rows));
  }
  return planned;
}

void LoadedModel::load(const Needs& needs) {
  const Device& device = device_.get();
  if (!device.why_cpu.empty()) placement_.notice("using the CPU: " + device.why_cpu);
  if (!device.card && placement_.max_vram) {
    placement_.notice("warning: --max-vram does not limit the CPU");
  }
  if (!summary_.q2_layout.empty()) placement_.notice(summary_.q2_layout);
  capacity_ = plan(needs, device);
  if (capacity_.context > model_.trained_context) {
    placement_.notice(
        fmt::format("warning: a context of {} is beyond the {} that the model was trained for",
                    capacity_.context, model_.trained_context));
  }
  backend_ = make_backend(device, model_, capacity_, placement_.backend);
  load_seconds_ = since_located_.seconds();

  // Weights that were quantised while loading would otherwise be held twice.
  model_.body.clear();
  model_.head.clear();
  model_.storage.reset();
}

}  // namespace thinbit
