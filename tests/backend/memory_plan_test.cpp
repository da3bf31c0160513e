#include "backend/memory_plan.h"

#include <gtest/gtest.h>

#include "base/byte_size.h"
#include "engine/engine.h"
#include "service/gpu_budget.h"
#include "support/expect_error.h"

namespace thinbit::test {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;
constexpr std::size_t kGiB = std::size_t{1} << 30;
constexpr std::size_t kTernaryWeights = 2'310'000'000;
constexpr std::size_t kQ8Weights = 8'710'000'000;

/// The shapes of Qwen3-8B: 144 KiB of f16 cache for each token, and 112 KiB of scratch for each
/// row.
MemoryCost cost_of_8b(std::size_t weights = kTernaryWeights) {
  const Model model{.caches = std::vector<Cache>(36, KvCache{.kv_heads = 8, .head_size = 128})};
  return [=](const Capacity& capacity) {
    const std::size_t floats =
        (capacity.rows * (4096 + 6144 + 4096 + 12288 + 2048)) + (capacity.outputs * 151'669);
    return MemoryUse{weights,
                     capacity.pages * kPageTokens * kv_bytes_per_token(model, capacity.kv_types),
                     (floats * sizeof(float)) + (32 * kMiB)};
  };
}

/// The shapes of Bonsai 2 27B, with the size of its PQ2_0 file.
MemoryUse cost_of_27b(const Capacity& capacity) {
  Model model{.caches = std::vector<Cache>(16, KvCache{.kv_heads = 4, .head_size = 256})};
  model.caches.resize(
      64, GatedDeltaNet{.key_heads = 16, .value_heads = 48, .head_size = 128, .kernel_size = 4}
              .needed_cache());
  const std::size_t floats =
      (capacity.rows * (5120 + 16'480 + 6144 + 17'408)) + (capacity.outputs * 248'320);
  return {.weights = 7'206'168'928,
          .kv_cache = capacity.pages * kPageTokens * kv_bytes_per_token(model, capacity.kv_types),
          .scratch = (floats * sizeof(float)) + (32 * kMiB),
          .state = (capacity.sequences + capacity.snapshots) * model.state_bytes()};
}

std::size_t total(const Capacity& capacity) { return cost_of_8b()(capacity).total(); }

Capacity one_stream(std::size_t context, std::size_t rows = 2048, KvType type = KvType::kF16) {
  Capacity capacity = full_capacity(1, context, rows);
  capacity.kv_types = {type, type};
  return capacity;
}

/// Five layers in six have a window of 1,024. The 26B has 30 layers, and the 31B 60 with twice the
/// KV heads.
Model gemma4(std::size_t scale = 1) {
  Model model{.caches = std::vector<Cache>(25 * scale, KvCache{8 * scale, 256, 1024})};
  model.caches.resize(30 * scale, KvCache{2 * scale, 512});
  return model;
}

MemoryCost cost_of_caches(const Model& model) {
  return [=](const Capacity& capacity) {
    MemoryUse use{.scratch = capacity.rows * 100'000};
    for (const Cache& cache : model.caches) {
      use.kv_cache += capacity.pages_of(std::get<KvCache>(cache)) * kPageTokens *
                      kv_bytes_per_token({.caches = {cache}}, capacity.kv_types);
    }
    return use;
  };
}

Capacity with_default_windows(Capacity capacity, const Model& model) {
  capacity.window = model.window();
  capacity.cached_windows = default_cached_windows(model, {}, capacity.sequences);
  return with_context(capacity, capacity.context);
}

TEST(MemoryPlan, CountsTheCacheAtItsStoredSize) {
  const Model model{.caches = {KvCache{.kv_heads = 3, .head_size = 80}}};  // padded to 96
  EXPECT_EQ(kv_bytes_per_token(model, {KvType::kQ8, KvType::kQ4}), 3U * 3 * (34 + 18));
}

TEST(MemoryPlan, TheDefaultContextFillsASmallCardAndNoMore) {
  for (const auto& [gibibytes, context] : {std::pair{8U, 40'704U}, {12U, 69'888U}}) {
    const Capacity plan = plan_memory(one_stream(262'144), 256, gibibytes * kGiB, cost_of_8b());
    EXPECT_EQ(plan.context, context);
    EXPECT_EQ(plan.pages * kPageTokens, plan.context);
    EXPECT_EQ(plan.rows, 2048U);
    EXPECT_LE(total(plan), gibibytes * kGiB);
    EXPECT_GT(total(one_stream(plan.context + kPageTokens)), gibibytes * kGiB);
  }
  EXPECT_EQ(plan_memory(one_stream(32'001), 256, 80 * kGiB, cost_of_8b()).context, 32'001U);
}

TEST(MemoryPlan, AnImpossibleContextIsRefusedWithTheLargestThatFit) {
  const auto plan = [](const Capacity& capacity, std::size_t gibibytes) {
    return plan_memory(capacity, capacity.context, gibibytes * kGiB, cost_of_8b());
  };
  EXPECT_ERROR(plan(one_stream(262'144), 8), "262144 tokens", "38.65 GB of KV", "8.59 GB is avail",
               "room for 42112 tokens, or 79296 tokens with -ctk q8_0 -ctv q8_0, or 149888");
  EXPECT_ERROR(plan(one_stream(262'144), 12), "room for 71232 tokens, or 134144", "-ctv q4_0");
  EXPECT_ERROR(plan(one_stream(262'144, 2048, KvType::kQ8), 8),
               "room for 79296 tokens, or 149888 tokens with -ctk q4_0");
  for (const auto& [context, type] : {std::pair{42'112U, KvType::kF16}, {79'296U, KvType::kQ8}}) {
    EXPECT_EQ(plan(one_stream(context, 2048, type), 8).context, context);
    EXPECT_ERROR(plan(one_stream(context + 1, 2048, type), 8), "there is room for");
  }
}

TEST(MemoryPlan, AHybridsContextIsSizedWithItsRecurrentState) {
  EXPECT_EQ(cost_of_27b(one_stream(1024)).state, 156'893'184U);
  EXPECT_EQ(cost_of_27b(one_stream(1024)).kv_cache, 64 * kMiB);
  for (const auto& [gibibytes, context] : {std::pair{8U, 12'544U}, {12U, 78'080U}}) {
    const Capacity plan = plan_memory(one_stream(262'144), 256, gibibytes * kGiB, cost_of_27b);
    EXPECT_EQ(plan.context, context);
    EXPECT_GT(cost_of_27b(one_stream(context + kPageTokens)).total(), gibibytes * kGiB);
    EXPECT_ERROR(plan_memory(one_stream(262'144), 262'144, gibibytes * kGiB, cost_of_27b),
                 "262144 tokens", "17.18 GB of KV", "156.9 MB of recurrent state",
                 "there is room for");
  }
  EXPECT_ERROR(plan_memory(full_capacity(9, 256), 256, 8 * kGiB, cost_of_27b),
               "1.41 GB of recurrent state", "no context fits");
}

TEST(MemoryPlan, WeightsStayInBase3OnlyWhereTwoBitsWouldNotFit) {
  const auto in_ptq1_0 = [](const Capacity& capacity) {
    MemoryUse use = cost_of_27b(capacity);
    if (capacity.base3) use.weights = use.weights / 34 * 28;
    return use;
  };
  EXPECT_FALSE(plan_memory(one_stream(16'384), 16'384, 12 * kGiB, in_ptq1_0).base3);
  EXPECT_TRUE(plan_memory(one_stream(16'384), 16'384, 7'373 * kMiB, in_ptq1_0).base3);
  EXPECT_FALSE(plan_memory(one_stream(16'384), 256, 7'500 * kMiB, cost_of_27b).base3);
}

TEST(MemoryPlan, SaysWhenNoContextWouldHelp) {
  const Capacity wanted = one_stream(4096);
  EXPECT_ERROR(plan_memory(wanted, 256, 8 * kGiB, cost_of_8b(kQ8Weights)), "weights alone",
               "8.71 GB", "8.59 GB");
  EXPECT_ERROR(plan_memory(wanted, 256, kTernaryWeights + kMiB, cost_of_8b()), "no context fits");
}

TEST(MemoryPlan, TheBatchShrinksBeforeAContextIsRefusedOrCramped) {
  for (const std::size_t rows : {2048U, 1024U, 512U, 256U}) {
    const std::size_t budget = total(one_stream(8448, rows));
    const Capacity fixed = plan_memory(one_stream(8448), 8448, budget, cost_of_8b());
    const Capacity open = plan_memory(one_stream(65'536), 256, budget, cost_of_8b());
    EXPECT_EQ(std::pair(fixed.rows, fixed.context), std::pair(rows, std::size_t{8448}));
    EXPECT_EQ(std::pair(open.rows, open.context), std::pair(rows, std::size_t{8448}));
  }
  const std::size_t tight = total(one_stream(1024, 256));
  EXPECT_EQ(plan_memory(one_stream(65'536), 1000, tight, cost_of_8b()).context, 1024U);
  EXPECT_ERROR(plan_memory(one_stream(65'536), 1000, tight - 1, cost_of_8b()), "room for 960");
  EXPECT_EQ(plan_memory(one_stream(1024, 16), 1024, tight, cost_of_8b()).rows, 16U);
}

TEST(MemoryPlan, AServerGivesUpPagesThenContextThenSnapshots) {
  Capacity wanted = full_capacity(4, 32'768, 2048);
  wanted.snapshots = 16;
  const auto plan = [&](std::size_t gibibytes) {
    Capacity capacity = plan_shared_memory(wanted, 256, gibibytes * kGiB, cost_of_27b);
    EXPECT_LE(cost_of_27b(capacity).total(), gibibytes * kGiB);
    EXPECT_GE(capacity.pages * kPageTokens, capacity.context);
    Capacity more = capacity;
    ++more.pages;
    EXPECT_TRUE(more.pages > wanted.pages || cost_of_27b(more).total() > gibibytes * kGiB);
    return capacity;
  };
  EXPECT_EQ(plan(80).pages, wanted.pages);
  EXPECT_LT(plan(16).pages, wanted.pages);
  EXPECT_EQ(plan(16).context, wanted.context);
  EXPECT_LT(plan(12).context, wanted.context);
  EXPECT_EQ(plan(12).snapshots, 16U);
  EXPECT_LT(plan(10).snapshots, 16U);
  EXPECT_EQ(plan(10).rows, 2048U);
  EXPECT_EQ(plan(9).snapshots, 5U);
}

TEST(MemoryPlan, Gemma4At131072TokensTakesUnder3500Megabytes) {
  const MemoryCost cost = cost_of_caches(gemma4());
  const Capacity wanted = with_default_windows(one_stream(131'072), gemma4());
  for (const auto plan : {plan_memory, plan_shared_memory}) {
    const Capacity planned = plan(wanted, 131'072, 80 * kGiB, cost);
    EXPECT_EQ(planned.context, 131'072U);
    EXPECT_EQ(planned.rows, 2048U);
    EXPECT_EQ(planned.cached_windows, 2U);
    EXPECT_LT(cost(planned).kv_cache, 3'500'000'000U);
  }
  EXPECT_GT(cost(one_stream(131'072)).kv_cache, 29'000'000'000U) << "with no window pool";
}

TEST(MemoryPlan, AShortContextHasNoWindowPool) {
  for (const std::size_t context : {512U, 1024U, 3000U}) {
    EXPECT_EQ(with_default_windows(one_stream(context), gemma4()).window_pages, 0U);
  }
  EXPECT_EQ(with_default_windows(one_stream(4096), gemma4()).window_pages, 55U);
}

TEST(MemoryPlan, TheWindowPoolShrinksBeforeAContextIsRefused) {
  const MemoryCost cost = cost_of_caches(gemma4(2));
  const Capacity wanted = with_default_windows(one_stream(16'384), gemma4(2));
  const auto plan = [&](std::size_t megabytes) {
    const Capacity planned = plan_memory(wanted, 16'384, megabytes * 1'000'000, cost);
    EXPECT_LE(cost(planned).total(), megabytes * 1'000'000);
    return std::pair(planned.cached_windows, planned.rows);
  };
  using Choice = std::pair<std::size_t, std::size_t>;
  EXPECT_EQ(plan(4500), Choice(2, 2048));
  EXPECT_EQ(plan(4300), Choice(1, 2048));
  EXPECT_EQ(plan(3400), Choice(1, 1024));
  EXPECT_EQ(plan(3290), Choice(0, 1024));
  EXPECT_EQ(plan(2600), Choice(0, 256));
  EXPECT_ERROR(plan(2000), "2.55 GB of KV", "there is room for 9344 tokens");
}

TEST(MemoryPlan, AServersWindowPoolFollowsItsPages) {
  const MemoryCost cost = cost_of_caches(gemma4());
  const Capacity wanted = with_default_windows(full_capacity(4, 131'072, 2048), gemma4());
  for (const std::size_t gibibytes : {1U, 2U, 3U, 6U}) {
    const Capacity plan = plan_shared_memory(wanted, 256, gibibytes * kGiB, cost);
    EXPECT_LE(cost(plan).total(), gibibytes * kGiB);
    EXPECT_GT(cost(with_pages(plan, plan.pages + 1)).total(), gibibytes * kGiB);
    EXPECT_EQ(plan.window_pages > 0, gibibytes > 2) << gibibytes;
  }
}

TEST(MemoryPlan, ATokenAttendsToNoMoreThanItsWindow) {
  const Model model{.caches = {KvCache{1, 32, 10}, KvCache{1, 32}}};  // of 128 bytes a position
  EXPECT_EQ(attended_kv_bytes(model, {}, 2, 3), 128 * (4 + 4));
  EXPECT_EQ(attended_kv_bytes(model, {}, 8, 4), 128 * (9.75 + 10.5));
  EXPECT_EQ(attended_kv_bytes(model, {}, 99, 1), 128 * (10 + 100));
}

TEST(MemoryPlan, ABatchIsNoLargerThanTheContextsCanUse) {
  const Capacity capacity = with_context(full_capacity(3, 4096, 2048), 10);
  EXPECT_EQ(capacity.rows, 30U);
  EXPECT_EQ(capacity.pages, 3U);
  EXPECT_EQ(with_context({.context = 512, .pages = 8}, 10).outputs, 10U);
}

using SharedWith = cuda::CardMemory::SharedWith;

TEST(GpuBudget, TheMarginIsWiderWhereOthersTakeFromTheCard) {
  const auto budget = [](std::size_t gibibytes, SharedWith other) {
    return GpuBudget{{(gibibytes - 1) * kGiB, gibibytes * kGiB, other}}.bytes();
  };
  EXPECT_EQ(budget(8, SharedWith::kNothing), 6656 * kMiB);
  EXPECT_EQ(budget(32, SharedWith::kNothing), 31'232 * kMiB);
  for (const SharedWith other : {SharedWith::kDisplay, SharedWith::kWindows, SharedWith::kSystem}) {
    EXPECT_EQ(budget(8, other), 6 * kGiB);
    EXPECT_EQ(budget(32, other), 29 * kGiB);
    EXPECT_EQ(budget(1, other), 0U);
  }
}

TEST(GpuBudget, ARefusalNamesTheMarginAndMaxVramReplacesIt) {
  GpuBudget budget{{4 * kGiB, 8 * kGiB, SharedWith::kDisplay}};
  const auto plan = [&] {
    return plan_gpu_memory(one_stream(8192), {.least_context = 8192}, budget, cost_of_8b());
  };
  EXPECT_ERROR(plan(), "there is room for", "1.07 GB is left free for the display", "--max-vram");
  budget.max_vram = 5 * kGiB;
  EXPECT_EQ(budget.bytes(), 4 * kGiB);
  EXPECT_EQ(plan().context, 8192U);
}

TEST(GpuBudget, InUnifiedMemoryACacheOfNoStatedSizeLeavesMostOfTheRam) {
  const Capacity server = full_capacity(32, 131'072, 2048);
  const CacheRequest any_size{.least_context = 256, .open_ended = true, .shared = true};
  const auto taken = [&](const CacheRequest& cache, const GpuBudget& budget) {
    return total(plan_gpu_memory(server, cache, budget, cost_of_8b())) / kGiB;
  };
  const cuda::CardMemory gb10{112 * kGiB, 128 * kGiB, SharedWith::kSystem};
  EXPECT_EQ(taken(any_size, {gb10}), 28U);
  EXPECT_EQ(taken(any_size, {gb10, 60 * kGiB}), 59U);
  EXPECT_EQ(taken({.least_context = 131'072, .shared = true}, {gb10}), 103U);
  EXPECT_EQ(taken(any_size, {{112 * kGiB, 128 * kGiB, SharedWith::kNothing}}), 111U);
}

TEST(GpuBudget, TheCapOnUnifiedMemoryNeverCrampsAPromptOrABatch) {
  const GpuBudget orin{{7 * kGiB, 8 * kGiB, SharedWith::kSystem}};
  for (const std::size_t prompt : {256U, 16'000U}) {
    const Capacity plan = plan_gpu_memory(
        one_stream(131'072), {.least_context = prompt, .open_ended = true}, orin, cost_of_8b());
    EXPECT_GE(plan.context, prompt + kComfortableRoom);
    EXPECT_EQ(plan.rows, 2048U);
    EXPECT_LT(total(plan), orin.bytes());
  }
}

TEST(ByteSize, NeedsAUnit) {
  EXPECT_EQ(parse_bytes("7.5GiB"), 7680 * kMiB);
  EXPECT_EQ(parse_bytes("8G"), 8 * kGiB);
  EXPECT_EQ(parse_bytes("8 gb"), 8'000'000'000U);
  EXPECT_EQ(parse_bytes("7000MiB"), 7000 * kMiB);
  for (const char* text : {"", "8", "G", "0G", "-1G", "7,2G", "8GG", "nanG", "infG", "9999999T"}) {
    EXPECT_ERROR(parse_bytes(text), "MiB, GiB, MB or GB");
  }
}

}  // namespace
}  // namespace thinbit::test
