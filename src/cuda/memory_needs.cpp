#include "cuda/memory_needs.h"

#include <algorithm>

#include "base/token_constraint.h"
#include "cuda/cuda_backend.h"
#include "cuda/graph_buckets.h"
#include "cuda/offload/offload_needs.h"
#include "cuda/resident/program.h"
#include "cuda/steps/experts/expert_plan.h"
#include "cuda/steps/fused_tiling.h"
#include "cuda/steps/operation.h"
#include "cuda/weights/weight_store.h"

namespace thinbit::cuda {
namespace {

/// The driver hands out large allocations in multiples of this.
constexpr std::size_t kGranule = std::size_t{2} << 20;
/// For kernels, norms and other small arrays; and for one kernel in one graph.
constexpr std::size_t kFixedAllowance = std::size_t{32} << 20;
constexpr std::size_t kGraphNodeAllowance = std::size_t{4} << 10;

std::size_t graph_bytes(const Model& model, const Capacity& capacity) {
  const auto buckets = [](std::size_t rows) {
    return graph_bucket(std::clamp<std::size_t>(rows, 1, kMaxGraphRows)) + 1;
  };
  const std::size_t with_drafts =
      std::min(capacity.sequences * (capacity.drafts + 1), capacity.rows);
  const std::size_t graphs =
      buckets(capacity.sequences) + (capacity.drafts > 0 ? buckets(with_drafts) : 0);
  std::size_t kernels = 2 * model.head.size();
  for (const Step& step : model.body) {
    const auto* experts = std::get_if<Experts>(&step);
    kernels += experts == nullptr ? 2 : 6 + (capacity.offload.holds(*experts) ? 2 : 0);
  }
  return kMaxBatchesInFlight * graphs * kernels * kGraphNodeAllowance;
}

}  // namespace

BufferShape buffer_shape(const Model& model, BufferId buffer, const Capacity& capacity) {
  return {padded_rows(buffer == model.logits ? capacity.outputs : capacity.rows),
          round_up<std::size_t>(model.buffer_sizes[buffer], 32)};  // whole cache lines
}

std::size_t scratch_bytes(const Model& model, const Capacity& capacity) {
  std::size_t most = 0;
  const auto consider = [&](const auto& step) {
    most = std::max(most, scratch_bytes(step, padded_rows(capacity.rows)));
  };
  model.for_each_step([&](const Projection& step) { consider(step); },
                      [&](const Attention& step) { consider(step); },
                      [&](const FullAttention& step) { consider(step); },
                      [&](const Experts& step) { consider(step); }, [](const Embedding&) {},
                      [](const Combine&) {}, [](const GatedDeltaNet&) {},
                      [](const EncoderStep auto&) {});
  return most;
}

MemoryUse planned_memory(const Model& model, const Capacity& capacity) {
  MemoryUse use{.scratch = kFixedAllowance + graph_bytes(model, capacity)};
  const auto allocate = [&](std::size_t& account, std::size_t bytes) {
    account += bytes;
    use.scratch += round_up(bytes, kGranule) - bytes;
  };

  const Offload& offload = capacity.offload;
  const OffloadNeeds host(model, capacity);
  use.host_weights = host.weights;
  allocate(use.scratch, host.projection_staging);
  allocate(use.scratch, host.expert_staging + host.expert_cache);
  use.scratch -= use.expert_cache = host.expert_cache;

  WeightStore weights;
  std::size_t expert_bytes = 0;
  std::size_t widest_head = 0;
  model.for_each_step(
      [&](const Embedding& step) {
        if (!offload.holds(step)) weights.add(Stack::of(step.table, capacity.base3));
      },
      [&](const Projection& step) {
        if (offload.holds(step)) return;
        for (const ProjectionPart& part : split_by_layout(step, capacity.base3))
          weights.add(part.stack);
      },
      [&](const Experts& step) {
        for (const ProjectionPart& part : expert_parts(step, 0, capacity.base3))
          expert_bytes += (offload.holds(step) ? 0 : step.count()) * part.stack.shape().bytes();
        // The driver may fill only half of a granule with allocations of this size.
        use.scratch += 2 * sizeof(float) *
                       (step.gate_bias.size() + step.up_bias.size() + step.down_bias.size());
      },
      [&](const GatedDeltaNet& step) {
        allocate(use.state, state_bytes(step, capacity));
        allocate(use.scratch, draft_log_bytes(step, capacity));
        use.scratch += 3 * step.convolution.size() * sizeof(float);  // each head has its own taps
      },
      [](const Combine&) {}, [](const EncoderStep auto&) {},
      [&](const Attention& step) { widest_head = std::max(widest_head, step.head_size); });
  use.scratch += max_exchange_bytes(static_cast<int>(widest_head));
  allocate(use.weights, weights.bytes() + expert_bytes);
  const Overloaded allocate_cache{
      [&](const KvCache& cache) {
        allocate(use.kv_cache, capacity.pages_of(cache) * kv_page_bytes(cache, capacity.kv_types));
      },
      [](const RecurrentCache&) {}};  // counted above, since its step chooses a larger layout
  for (const Cache& cache : model.caches) std::visit(allocate_cache, cache);
  for (BufferId buffer = 0; buffer < model.buffer_sizes.size(); ++buffer) {
    const auto [rows, pitch] = buffer_shape(model, buffer, capacity);
    allocate(use.scratch, rows * pitch * sizeof(float));
  }
  allocate(use.scratch, scratch_bytes(model, capacity));
  allocate(use.scratch, fused_tile_bytes(model));
  const std::size_t table_entries =
      capacity.context + 1 + (2 * ceil_div(capacity.context, kPageTokens));
  allocate(use.scratch, capacity.sequences * table_entries * sizeof(TokenId));
  use.scratch += capacity.sequences *
                 ((kMaxLogitBiases * sizeof(LogitBias)) +
                  ((capacity.drafts + 2) * mask_words(model.vocabulary) * sizeof(std::uint32_t)));
  return use;
}

}  // namespace thinbit::cuda
