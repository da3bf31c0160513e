#include "backend/memory_plan.h"

#include <algorithm>
#include <string>

#include "backend/kv_names.h"
#include "base/byte_size.h"
#include "base/error.h"

namespace thinbit {
namespace {

/// The largest count that fits, given one that does and one that does not.
template <class Fits>
std::size_t largest(std::size_t fitting, std::size_t too_many, Fits fits) {
  while (fitting + 1 < too_many) {
    const std::size_t middle = (fitting + too_many) / 2;
    (fits(middle) ? fitting : too_many) = middle;
  }
  return fitting;
}

struct Planner {
  std::size_t budget;
  const MemoryCost* cost;

  [[nodiscard]] bool fits(const Capacity& capacity) const {
    return (*cost)(capacity).total() <= budget;
  }

  /// The context of `capacity` if that fits, else the most whole pages that do; 0 for none.
  [[nodiscard]] std::size_t largest_context(const Capacity& capacity) const {
    if (fits(capacity)) return capacity.context;
    return kPageTokens *
           largest(0, ceil_div(capacity.context, kPageTokens), [&](std::size_t pages) {
             return fits(with_context(capacity, pages * kPageTokens));
           });
  }

  /// The contexts that fit, with these types of KV cache and with each smaller one.
  [[nodiscard]] std::string alternatives(Capacity capacity) const {
    std::string text;
    const auto offer = [&](const std::string& condition) {
      if (const std::size_t context = largest_context(capacity); context > 0) {
        text += fmt::format("{}{} tokens{}", text.empty() ? "" : ", or ", context, condition);
      }
    };
    offer("");
    for (const KvType type : kKvTypes) {
      bool smaller = false;
      for (KvType* half : {&capacity.kv_types.keys, &capacity.kv_types.values}) {
        if (code_bits(*half) <= code_bits(type)) continue;
        *half = type;
        smaller = true;
      }
      if (smaller) {
        offer(fmt::format(" with -ctk {} -ctv {}", kv_type_name(capacity.kv_types.keys),
                          kv_type_name(capacity.kv_types.values)));
      }
    }
    return text;
  }

  [[noreturn]] void refuse(const Capacity& least) const {
    const MemoryUse use = (*cost)(least);
    if (use.weights > budget) {
      fail(
          "the weights alone need {} of GPU memory, but {} is available: use a smaller model or "
          "--device cpu",
          format_bytes(use.weights), format_bytes(budget));
    }
    const std::string contexts = alternatives(least);
    const std::string state =
        use.state == 0 ? "" : fmt::format("{} of recurrent state, ", format_bytes(use.state));
    fail(
        "a context of {} tokens needs {} of GPU memory ({} of weights, {} of KV cache, {}{} of "
        "scratch), but {} is available: {}",
        least.context, format_bytes(use.total()), format_bytes(use.weights),
        format_bytes(use.kv_cache), state, format_bytes(use.scratch), format_bytes(budget),
        contexts.empty() ? "no context fits beside the weights" : "there is room for " + contexts);
  }
};

}  // namespace

WeightBytes weight_bytes(const Model& model) {
  WeightBytes bytes;
  const Overloaded count{[&](const Projection& step) {
                           for (const Matrix& matrix : step.matrices)
                             bytes.dense += matrix.bytes.size();
                         },
                         [&](const Experts& step) {
                           bytes.experts += step.count() * step.expert_bytes();
                           bytes.used_experts += step.used * step.expert_bytes();
                         },
                         [](const Embedding&) {},
                         [](const Combine&) {},
                         [](const Attention&) {},
                         [](const GatedDeltaNet&) {}};
  for (const Step& step : model.body) std::visit(count, step);
  for (const Step& step : model.head) std::visit(count, step);
  return bytes;
}

std::size_t kv_bytes_per_token(const Model& model, KvTypes types) {
  std::size_t bytes = 0;
  const Overloaded count{
      [&](const KvCache& cache) {
        const int values = round_up(static_cast<int>(cache.head_size), kKvBlockValues);
        const int head = kv_bytes(types.keys, values) + kv_bytes(types.values, values);
        bytes += cache.kv_heads * static_cast<std::size_t>(head);
      },
      [](const RecurrentCache&) {}};
  for (const Cache& cache : model.caches) std::visit(count, cache);
  return bytes;
}

void release_weights(Model& model) {
  model.body.clear();
  model.head.clear();
  if (model.draft_layer) model.draft_layer.emplace();
  model.storage.reset();
}

Capacity with_context(Capacity capacity, std::size_t context) {
  capacity.context = context;
  capacity.pages = std::min(capacity.pages, capacity.sequences * ceil_div(context, kPageTokens));
  capacity.rows =
      std::min({capacity.rows, capacity.sequences * context, capacity.pages * kPageTokens});
  capacity.outputs = std::min(capacity.outputs, capacity.rows);
  return capacity;
}

Capacity plan_memory(const Capacity& wanted, std::size_t least_context, std::size_t budget,
                     const MemoryCost& cost) {
  const Planner planner{budget, &cost};
  const std::size_t comfortable = std::min(least_context + kComfortableRoom, wanted.context);
  const std::size_t least_rows = std::max(kLeastPlannedRows, wanted.outputs);
  Capacity capacity = wanted;
  capacity.snapshots = largest(std::min(wanted.snapshots, wanted.sequences + 1),
                               wanted.snapshots + 1, [&](std::size_t snapshots) {
                                 Capacity tried = with_context(wanted, comfortable);
                                 tried.snapshots = snapshots;
                                 return planner.fits(tried);
                               });
  if (!planner.fits(with_context(capacity, comfortable))) {
    capacity.base3 = true;
    if (cost(capacity).weights >= cost(wanted).weights) capacity.base3 = false;
  }
  while (capacity.rows > least_rows && !planner.fits(with_context(capacity, comfortable))) {
    capacity.rows = std::max(capacity.rows / 2, least_rows);
  }
  const Capacity least = with_context(capacity, least_context);
  if (!planner.fits(least)) planner.refuse(least);
  return with_context(capacity, std::max(planner.largest_context(capacity), least_context));
}

Capacity plan_shared_memory(const Capacity& wanted, std::size_t least_context, std::size_t budget,
                            const MemoryCost& cost) {
  const auto with_pages = [](Capacity capacity, std::size_t pages) {
    capacity.pages = pages;
    return capacity;
  };
  const Capacity planned = plan_memory(wanted, least_context, budget, [&](const Capacity& tried) {
    return cost(with_pages(tried, ceil_div(tried.context, kPageTokens)));
  });
  return with_pages(planned, largest(ceil_div(planned.context, kPageTokens), wanted.pages + 1,
                                     [&](std::size_t pages) {
                                       return cost(with_pages(planned, pages)).total() <= budget;
                                     }));
}

}  // namespace thinbit
