#include "backend/memory_plan.h"

#include <algorithm>
#include <string>

#include "backend/kv_names.h"
#include "backend/window_pool.h"
#include "base/byte_size.h"
#include "base/error.h"
#include "base/search.h"

namespace thinbit {
namespace {

constexpr std::size_t kCheapWindowBytes = std::size_t{128} << 20;

/// Calls visit(window, bytes for each position) for each KV cache.
template <class Visit>
void for_each_kv_cache(const Model& model, KvTypes types, Visit visit) {
  const Overloaded measure{
      [&](const KvCache& cache) {
        const int values = round_up(static_cast<int>(cache.head_size), kKvBlockValues);
        const int head = kv_bytes(types.keys, values) + kv_bytes(types.values, values);
        visit(cache.window, cache.kv_heads * static_cast<std::size_t>(head));
      },
      [](const RecurrentCache&) {}};
  for (const Cache& cache : model.caches) std::visit(measure, cache);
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
                         [](const GatedDeltaNet&) {},
                         [](const EncoderStep auto&) {}};
  for (const Step& step : model.body) std::visit(count, step);
  for (const Step& step : model.head) std::visit(count, step);
  return bytes;
}

std::size_t kv_bytes_per_token(const Model& model, KvTypes types) {
  std::size_t bytes = 0;
  for_each_kv_cache(model, types, [&](std::size_t /*window*/, std::size_t each) { bytes += each; });
  return bytes;
}

std::size_t cached_window_bytes(const Model& model, KvTypes types) {
  std::size_t bytes = 0;
  for_each_kv_cache(model, types,
                    [&](std::size_t window, std::size_t each) { bytes += window > 0 ? each : 0; });
  return bytes * kPageTokens * cached_window_pages(model.window());
}

double attended_kv_bytes(const Model& model, KvTypes types, std::size_t position,
                         std::size_t count) {
  count = std::max<std::size_t>(count, 1);
  double bytes = 0;
  for_each_kv_cache(model, types, [&](std::size_t window, std::size_t each) {
    // These tokens see all before them, and the rest a whole window.
    const std::size_t early =
        window == 0 ? count : std::min(count, window - std::min(window, position));
    const std::size_t seen =
        (early * position) + (early * (early + 1) / 2) + ((count - early) * window);
    bytes += static_cast<double>(seen) * static_cast<double>(each);
  });
  return bytes / static_cast<double>(count);
}

std::size_t default_cached_windows(const Model& model, KvTypes types, std::size_t sequences) {
  const std::size_t each = cached_window_bytes(model, types);
  return std::max(sequences + 1, each == 0 ? 0 : kCheapWindowBytes / each);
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
  return with_window_pool(capacity);
}

Capacity with_pages(Capacity capacity, std::size_t pages) {
  capacity.pages = pages;
  return with_window_pool(capacity);
}

Capacity plan_memory(const Capacity& wanted, std::size_t least_context, std::size_t budget,
                     const MemoryCost& cost) {
  const Planner planner{budget, &cost};
  const std::size_t comfortable = std::min(least_context + kComfortableRoom, wanted.context);
  const std::size_t least_rows = std::max({kLeastPlannedRows, wanted.outputs, wanted.least_rows});
  Capacity capacity = wanted;
  const auto is_comfortable = [&] { return planner.fits(with_context(capacity, comfortable)); };
  const auto shrink = [&](std::size_t& count, std::size_t least) {
    const std::size_t most = count;
    count = largest(std::min(most, least), most + 1, [&](std::size_t tried) {
      count = tried;
      return is_comfortable();
    });
  };
  const auto shrink_batch = [&] {
    capacity.rows = wanted.rows;
    while (capacity.rows > least_rows && !is_comfortable()) {
      capacity.rows = std::max(capacity.rows / 2, least_rows);
    }
  };
  shrink(capacity.snapshots, wanted.sequences + 1);
  shrink(capacity.cached_windows, 1);
  if (!is_comfortable()) {
    capacity.base3 = true;
    if (cost(capacity).weights >= cost(wanted).weights) capacity.base3 = false;
  }
  shrink_batch();
  if (!is_comfortable()) {
    capacity.cached_windows = 0;
    shrink_batch();
  }
  const Capacity least = with_context(capacity, least_context);
  if (!planner.fits(least)) planner.refuse(least);
  return with_context(capacity, std::max(planner.largest_context(capacity), least_context));
}

Capacity plan_shared_memory(const Capacity& wanted, std::size_t least_context, std::size_t budget,
                            const MemoryCost& cost) {
  const Capacity planned = plan_memory(wanted, least_context, budget, [&](const Capacity& tried) {
    return cost(with_pages(tried, ceil_div(tried.context, kPageTokens)));
  });
  return with_pages(planned, largest(ceil_div(planned.context, kPageTokens), wanted.pages + 1,
                                     [&](std::size_t pages) {
                                       return cost(with_pages(planned, pages)).total() <= budget;
                                     }));
}

}  // namespace thinbit
