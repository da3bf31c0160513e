#include "service/offload_plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <ranges>
#include <vector>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/portable.h"
#include "base/search.h"

namespace thinbit {
namespace {

using Kind = MovableStep::Kind;

/// With so many positions beyond the least, no layer leaves the card to make room for more.
constexpr std::size_t kUsableRoom = 4096;
// Of what could be the cache of experts, one byte in so many may go to something else.
constexpr std::size_t kBytesPerBatchByte = 5;
constexpr std::size_t kBytesPerContextByte = 10;

/// The order in which projections leave the card. Large ones go first, since each costs a round
/// trip. Any leading part of the order is spread over the layers, so the link works throughout.
std::vector<const MovableStep*> eviction_order(std::vector<const MovableStep*> steps) {
  if (steps.empty()) return steps;
  const std::size_t large = std::ranges::max(steps, {}, &MovableStep::bytes)->bytes / 3;
  std::vector<const MovableStep*> order;
  for (std::size_t stride = std::bit_ceil(steps.size()); stride > 0; stride /= 2) {
    for (std::size_t index = stride - 1; index < steps.size(); index += 2 * stride)
      order.push_back(steps[index]);
  }
  std::ranges::stable_partition(order,
                                [&](const MovableStep* step) { return step->bytes > large; });
  return order;
}

class OffloadPlanner {
 public:
  OffloadPlanner(const OffloadProblem& problem, const MemoryCost& cost)
      : problem_(problem), cost_(cost), budget_(problem.budget.bytes()) {}

  [[nodiscard]] Capacity plan() const {
    const auto& [wanted, least_rows, most_rows, cache, budget, host_bytes, steps, request] =
        problem_;
    // In unified memory, host memory is no other place.
    if (budget.memory.shared_with == SharedWith::kSystem)
      return plan_gpu_memory(wanted, cache, budget, cost_);
    Capacity asked = wanted;
    asked.offload = {.expert_cache_bytes = request.expert_cache_bytes.value_or(0),
                     .misses = request.misses,
                     .pins = request.pins};
    for (const MovableStep& step : steps) {
      if (step.in_host == true && can_leave(step)) asked.offload.steps.insert(step.key);
    }
    if (!streams(asked)) return plan_from_card(asked);
    return plan_streaming(asked);
  }

 private:
  using SharedWith = cuda::CardMemory::SharedWith;

  [[nodiscard]] bool can_leave(const MovableStep& step) const {
    return step.kind != Kind::kTable || problem_.request.pins;
  }
  [[nodiscard]] std::vector<const MovableStep*> left_to_plan(Kind kind) const {
    std::vector<const MovableStep*> steps;
    for (const MovableStep& step : problem_.steps) {
      if (step.kind == kind && !step.in_host && can_leave(step)) steps.push_back(&step);
    }
    return steps;
  }
  [[nodiscard]] static Capacity with_in_host(Capacity capacity,
                                             std::span<const MovableStep* const> steps) {
    for (const MovableStep* step : steps) capacity.offload.steps.insert(step->key);
    return capacity;
  }
  [[nodiscard]] bool holds(const Capacity& capacity, Kind kind) const {
    return std::ranges::any_of(problem_.steps, [&](const MovableStep& step) {
      return step.kind == kind && capacity.offload.steps.contains(step.key);
    });
  }
  [[nodiscard]] bool streams(const Capacity& capacity) const {
    return offloads_layers(problem_.steps, capacity.offload);
  }
  [[nodiscard]] std::size_t total(const Capacity& capacity) const {
    return cost_(capacity).total();
  }
  [[nodiscard]] bool fits(const Capacity& capacity) const { return total(capacity) <= budget_; }
  [[nodiscard]] bool fits_host(const Capacity& capacity) const {
    return !problem_.host_bytes || cost_(capacity).host_weights <= *problem_.host_bytes;
  }
  [[nodiscard]] std::size_t context_with(std::size_t room) const {
    return std::min(problem_.cache.least_context + room, problem_.wanted.context);
  }

  /// `capacity` with that context. Shared pages grow only as far as one context needs.
  [[nodiscard]] Capacity resized(Capacity capacity, std::size_t context) const {
    const std::size_t least = std::max(capacity.pages, ceil_div(context, kPageTokens));
    capacity.pages = std::min(problem_.cache.shared ? least : SIZE_MAX, problem_.wanted.pages);
    return with_context(capacity, context);
  }

  [[nodiscard]] std::optional<Capacity> try_card(const Capacity& capacity) const {
    try {
      if (fits_host(capacity))
        return plan_gpu_memory(capacity, problem_.cache, problem_.budget, cost_);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): more weights can leave
    }
    return std::nullopt;
  }

  /// Every layer stays on the card if that leaves a usable context. Embedding tables leave first,
  /// which costs nearly nothing.
  [[nodiscard]] Capacity plan_from_card(const Capacity& asked) const {
    const std::optional<Capacity> whole = try_card(asked);
    const std::size_t comfortable = context_with(kComfortableRoom);
    if (whole && !whole->base3 && whole->context >= comfortable &&
        whole->rows >= with_context(asked, comfortable).rows) {
      return *whole;
    }
    std::optional<Capacity> cramped = try_card(with_in_host(asked, left_to_plan(Kind::kTable)));
    if (!cramped) cramped = whole;
    if (cramped && cramped->context >= context_with(kUsableRoom)) return *cramped;
    try {
      return plan_streaming(asked);
    } catch (const Error&) {
      if (!cramped) throw;
      return *cramped;
    }
  }

  [[nodiscard]] Capacity plan_streaming(Capacity asked) const {
    // No weights leave the card for what a plan can do without. grow() gives that back.
    asked.rows = std::max(problem_.least_rows, asked.outputs);
    asked.snapshots = std::min(asked.snapshots, asked.sequences + 1);
    asked.cached_windows = std::min<std::size_t>(asked.cached_windows, 1);
    asked.pages = 0;
    asked = resized(asked, context_with(kComfortableRoom));
    if (fits(asked) && streams(asked)) return grow(spare_host(asked));
    // Fewer bytes to hold and to move are worth the slower unpacking.
    Capacity compact = asked;
    compact.base3 = true;
    return grow(spare_host(evict(total(compact) < total(asked) ? compact : asked)));
  }

  /// Tables go to the host, then all experts, and then as few projections as will do.
  [[nodiscard]] Capacity evict(Capacity capacity) const {
    for (const Kind kind : {Kind::kTable, Kind::kExperts}) {
      capacity = with_in_host(capacity, left_to_plan(kind));
      if (fits(capacity)) return capacity;
    }
    const auto order = eviction_order(left_to_plan(Kind::kProjection));
    const auto keeping = [&](std::size_t kept) {
      return with_in_host(capacity, std::span(order).first(order.size() - kept));
    };
    if (fits(keeping(0))) {
      return keeping(
          largest(0, order.size(), [&](std::size_t kept) { return fits(keeping(kept)); }));
    }
    // In a small model, staging a projection can take more than it frees.
    if (total(keeping(0)) < total(capacity)) capacity = keeping(0);
    try {
      return plan_gpu_memory(capacity, problem_.cache, problem_.budget, cost_);
    } catch (const Error& refusal) {
      if (!streams(capacity)) throw;
      const std::size_t cache = cost_(capacity).expert_cache;
      fail("even with {} of weights in host memory{}, {}",
           format_bytes(cost_(capacity).host_weights),
           cache == 0 ? "" : fmt::format(" (and --moe-cache-mib taking {})", format_bytes(cache)),
           refusal.what());
    }
  }

  /// A layer of experts that is wholly on the card needs no RAM, unlike one that is cached.
  [[nodiscard]] Capacity spare_host(Capacity capacity) const {
    const auto experts = left_to_plan(Kind::kExperts);
    for (const MovableStep* step : experts | std::views::reverse) {
      if (fits_host(capacity)) break;
      Capacity tried = capacity;
      tried.offload.steps.erase(step->key);
      if (fits(tried)) capacity = tried;
    }
    if (fits_host(capacity)) return capacity;
    const MemoryUse use = cost_(capacity);
    fail(
        "the card takes {} of the weights, and the other {} need host memory, of which {} is "
        "available: close other programs, or use a file of at most about {}",
        format_bytes(use.weights), format_bytes(use.host_weights),
        format_bytes(*problem_.host_bytes), format_bytes(use.weights + *problem_.host_bytes));
  }

  /// Shares what is left among the batch, the context and the cache of experts.
  [[nodiscard]] Capacity grow(Capacity capacity) const {
    const bool sizes_cache =
        holds(capacity, Kind::kExperts) && !problem_.request.expert_cache_bytes;
    const std::size_t spare = budget_ - total(capacity);
    const auto one_in = [&](std::size_t bytes) {
      return std::min(budget_, total(capacity) + (sizes_cache ? spare / bytes : spare));
    };
    const std::size_t batch_limit = one_in(kBytesPerBatchByte);
    for (std::size_t rows = 2 * capacity.rows; rows / 2 < problem_.most_rows; rows *= 2) {
      Capacity tried = capacity;
      tried.rows = std::min(rows, problem_.most_rows);
      tried = with_context(tried, tried.context);
      if (total(tried) <= batch_limit) capacity = tried;
    }
    capacity = with_caches_up_to(capacity, one_in(kBytesPerContextByte));
    if (!sizes_cache) return capacity;
    capacity.offload.expert_cache_bytes = largest(0, spare + 1, [&](std::size_t bytes) {
      capacity.offload.expert_cache_bytes = bytes;
      return fits(capacity);
    });
    return with_caches_up_to(capacity, budget_);  // in case every expert is cached
  }

  /// Moves what the prefix cache keeps, then the context and then shared pages towards what was
  /// wanted, while the total stays within `bytes`.
  [[nodiscard]] Capacity with_caches_up_to(Capacity capacity, std::size_t bytes) const {
    const Capacity& wanted = problem_.wanted;
    const auto raise = [&](std::size_t now, std::size_t most, const auto& with) {
      const std::size_t count =
          largest(now, most + 1, [&](std::size_t tried) { return total(with(tried)) <= bytes; });
      if (count > now) capacity = with(count);
    };
    for (const auto field : {&Capacity::cached_windows, &Capacity::snapshots}) {
      raise(capacity.*field, wanted.*field, [&](std::size_t count) {
        Capacity tried = capacity;
        tried.*field = count;
        return with_context(tried, tried.context);
      });
    }
    raise(capacity.context / kPageTokens, ceil_div(wanted.context, kPageTokens),
          [&](std::size_t pages) {
            return resized(capacity, std::min(pages * kPageTokens, wanted.context));
          });
    if (!problem_.cache.shared) return capacity;
    raise(capacity.pages, wanted.pages,
          [&](std::size_t pages) { return with_pages(capacity, pages); });
    return capacity;
  }

  const OffloadProblem& problem_;
  const MemoryCost& cost_;
  std::size_t budget_;
};

}  // namespace

Capacity plan_with_offload(const OffloadProblem& problem, const MemoryCost& cost) {
  return OffloadPlanner(problem, cost).plan();
}

bool offloads_layers(std::span<const MovableStep> steps, const Offload& offload) {
  return std::ranges::any_of(steps, [&](const MovableStep& step) {
    return step.kind != Kind::kTable && offload.steps.contains(step.key);
  });
}

bool spares_room(std::span<const MovableStep> steps, const Capacity& alone, const Capacity& beside,
                 std::size_t useful_context) {
  const bool offloads_more = offloads_layers(steps, beside.offload) &&
                             beside.offload.steps.size() > alone.offload.steps.size();
  return !offloads_more && (alone.base3 || !beside.base3) &&
         beside.context >= std::min(alone.context, useful_context);
}

std::string describe_offload(std::span<const MovableStep> steps, const Offload& offload,
                             const MemoryUse& memory) {
  struct Tally {
    std::size_t steps = 0;
    std::size_t in_host = 0;
    std::size_t host_bytes = 0;
  };
  const auto tally = [&](Kind kind) {
    Tally sum;
    for (const MovableStep& step : steps) {
      if (step.kind != kind) continue;
      ++sum.steps;
      if (!offload.steps.contains(step.key)) continue;
      ++sum.in_host;
      sum.host_bytes += step.bytes;
    }
    return sum;
  };
  std::vector<std::string> parts;
  if (tally(Kind::kTable).in_host > 0) parts.emplace_back("the embeddings");
  if (const Tally dense = tally(Kind::kProjection); dense.in_host > 0) {
    parts.push_back(fmt::format("{} of the layers' {} projections ({})", dense.in_host, dense.steps,
                                format_bytes(dense.host_bytes)));
  }
  if (const Tally experts = tally(Kind::kExperts); experts.in_host > 0) {
    parts.push_back(fmt::format("the experts of {} of {} layers ({}), of which the card caches {}",
                                experts.in_host, experts.steps, format_bytes(experts.host_bytes),
                                format_bytes(memory.expert_cache)));
  }
  if (parts.empty()) return "";
  return fmt::format("{} in host memory: {}", format_bytes(memory.host_weights),
                     fmt::join(parts, "; "));
}

}  // namespace thinbit
