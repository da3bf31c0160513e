// Where the weights of a model go, for cards and hosts of any size. It needs no GPU.

#include "service/offload_plan.h"

#include <gmock/gmock.h>

#include "engine/engine.h"
#include "model/model_file.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "support/tiny_model.h"

namespace thinbit::test {
namespace {

using Kind = MovableStep::Kind;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::size_t kMb = 1'000'000;
constexpr std::size_t kGb = 1000 * kMb;
constexpr std::size_t kLayers = 48;
constexpr std::size_t kHeadBytes = 250 * kMb;

/// A model of 48 layers, each with a small projection and then experts or a large one.
class OffloadPlan : public testing::Test {
 protected:
  void build(Kind kind, std::size_t bytes) {
    steps_ = {{Kind::kTable, keys_.data(), 200 * kMb}};
    for (std::size_t layer = 0; layer < kLayers; ++layer) {
      steps_.push_back({Kind::kProjection, &keys_[steps_.size()], 10 * kMb});
      steps_.push_back({kind, &keys_[steps_.size()], bytes});
    }
    problem_.most_rows = kind == Kind::kExperts ? 4096 : 2048;
  }
  void build_mixture() { build(Kind::kExperts, 360 * kMb); }
  void build_dense() { build(Kind::kProjection, 200 * kMb); }

  [[nodiscard]] MemoryUse cost(const Capacity& capacity) const {
    MemoryUse use{.weights = kHeadBytes, .kv_cache = capacity.pages * kPageTokens * 100'000};
    std::size_t staging = 0;
    for (const MovableStep& step : steps_) {
      const bool in_host = capacity.offload.steps.contains(step.key);
      (in_host ? use.host_weights : use.weights) += step.bytes;
      if (in_host && step.kind != Kind::kTable) staging = std::max(staging, step.bytes * 5 / 4);
      if (in_host && step.kind == Kind::kExperts) use.expert_cache += step.bytes;
    }
    use.expert_cache = std::min(use.expert_cache, capacity.offload.expert_cache_bytes);
    use.state = capacity.snapshots * 60 * kMb;
    use.scratch = staging + (capacity.rows * 160'000);
    return use;
  }

  Capacity plan(std::size_t card_bytes) {
    problem_.budget.memory.free = problem_.budget.memory.total = 100 * kGb;
    problem_.budget.max_vram = card_bytes;
    problem_.steps = steps_;
    return plan_with_offload(problem_, [&](const Capacity& capacity) { return cost(capacity); });
  }

  [[nodiscard]] std::size_t in_host(const Capacity& capacity, Kind kind) const {
    return std::ranges::count_if(steps_, [&](const MovableStep& step) {
      return step.kind == kind && capacity.offload.steps.contains(step.key);
    });
  }

  OffloadProblem problem_{.wanted = full_capacity(1, 131'072, 2048),
                          .least_rows = 512,
                          .cache = {.least_context = 256, .open_ended = true}};
  std::vector<MovableStep> steps_;

 private:
  std::array<std::byte, (2 * kLayers) + 1> keys_{};
};

TEST_F(OffloadPlan, AModelThatFitsStaysWholeAndOneThatNearlyDoesGivesUpItsEmbeddings) {
  build_mixture();
  EXPECT_TRUE(plan(24 * kGb).offload.steps.empty());
  const Capacity tight = plan(18'600 * kMb);
  EXPECT_EQ(tight.offload.steps, std::set{steps_.front().key});
  EXPECT_GE(tight.context, 4096U);
}

TEST_F(OffloadPlan, AVisionEncoderMayTakeContextButNoLayersPlace) {
  constexpr std::size_t kEncoder = 2 * kGb;
  const auto has_room = [&](std::size_t card_bytes, std::size_t context = 8192) {
    return spares_room(steps_, plan(card_bytes), plan(card_bytes - kEncoder), context);
  };
  build_dense();
  EXPECT_TRUE(has_room(16 * kGb));
  EXPECT_FALSE(has_room(16 * kGb, /*context=*/40'000));
  EXPECT_FALSE(has_room(12 * kGb));
  EXPECT_FALSE(has_room(8 * kGb));
  // Its experts are in host memory anyway, so only their cache shrinks.
  build_mixture();
  EXPECT_TRUE(has_room(8 * kGb));
}

TEST_F(OffloadPlan, BatchesThatGiveWayStillHoldAnImage) {
  build_dense();
  const MemoryCost memory = [&](const Capacity& capacity) { return cost(capacity); };
  const std::size_t budget = cost(full_capacity(1, 4096, 300)).total();
  Capacity wanted = full_capacity(1, 4096, 2048);
  EXPECT_EQ(plan_memory(wanted, 4096, budget, memory).rows, 256U);
  wanted.least_rows = 288;
  EXPECT_EQ(plan_memory(wanted, 4096, budget, memory).rows, 288U);
}

TEST_F(OffloadPlan, AMixtureKeepsWhatEveryTokenReadsAndCachesExpertsInTheRest) {
  build_mixture();
  const Capacity planned = plan(8 * kGb);
  const MemoryUse use = cost(planned);
  EXPECT_EQ(in_host(planned, Kind::kExperts), kLayers);
  EXPECT_EQ(in_host(planned, Kind::kProjection), 0U);
  EXPECT_EQ(planned.rows, 4096U);
  EXPECT_GE(planned.context, 256 + kComfortableRoom);
  EXPECT_GT(use.expert_cache, 4500 * kMb);
  EXPECT_EQ(use.total(), 8 * kGb);
  EXPECT_THAT(describe_offload(steps_, planned.offload, use),
              HasSubstr("the embeddings; the experts of 48 of 48 layers (17.28 GB), of which"));
}

TEST_F(OffloadPlan, ADenseModelGivesUpAsFewLargeProjectionsAsWillDoSpreadOverItsLayers) {
  build_dense();
  const Capacity planned = plan(8 * kGb);
  EXPECT_EQ(in_host(planned, Kind::kProjection), 18U);
  EXPECT_GT(cost(planned).total() + (200 * kMb), 8 * kGb);
  std::size_t run = 0;
  for (std::size_t layer = 0; layer < kLayers; ++layer) {
    EXPECT_FALSE(planned.offload.steps.contains(steps_[1 + (2 * layer)].key));
    run = planned.offload.steps.contains(steps_[2 + (2 * layer)].key) ? 0 : run + 1;
    EXPECT_LE(run, 3U) << layer;
  }
}

TEST_F(OffloadPlan, EveryBudgetFromTheSmallestUpIsKeptAndLeavesNoMoreInHostMemory) {
  for (const bool mixture : {true, false}) {
    for (const bool shared : {false, true}) {
      mixture ? build_mixture() : build_dense();
      problem_.wanted = full_capacity(shared ? 8 : 1, 131'072, 2048);
      problem_.cache.shared = shared;
      EXPECT_ERROR(plan(560 * kMb), "even with", "in host memory", "560.0 MB is available");
      std::size_t host_bytes = SIZE_MAX;
      for (std::size_t budget = 800 * kMb; budget < 21 * kGb; budget += 170 * kMb) {
        const Capacity planned = plan(budget);
        const MemoryUse use = cost(planned);
        ASSERT_LE(use.total(), budget);
        ASSERT_GE(planned.pages * kPageTokens, planned.context);
        ASSERT_GE(planned.context, budget > 2 * kGb ? 4096U : 256U) << budget;
        ASSERT_LE(use.host_weights, std::exchange(host_bytes, use.host_weights)) << budget;
      }
      EXPECT_EQ(host_bytes, 0U);
    }
  }
}

TEST_F(OffloadPlan, AServerGivesUpPagesAndSnapshotsBeforeProjectionsAndGetsThemBackIfThereIsRoom) {
  build_mixture();
  problem_.wanted = full_capacity(8, 32'768, 2048);
  problem_.wanted.snapshots = 98;
  problem_.cache = {.least_context = 32'768, .shared = true};
  const Capacity tight = plan(12 * kGb);
  EXPECT_EQ(in_host(tight, Kind::kProjection), 0U);
  EXPECT_GT(cost(tight).expert_cache, 5 * kGb);
  EXPECT_EQ(tight.context, 32'768U);
  steps_.back().in_host = true;
  const Capacity roomy = plan(80 * kGb);
  EXPECT_EQ(roomy.pages, problem_.wanted.pages);
  EXPECT_EQ(roomy.snapshots, 98U);
}

TEST_F(OffloadPlan, WhereRamIsShortWholeLayersStayOnTheCardOrTheRefusalSaysWhatWouldFit) {
  build_mixture();
  problem_.host_bytes = 14 * kGb;
  const Capacity planned = plan(8 * kGb);
  EXPECT_EQ(in_host(planned, Kind::kExperts), 38U);
  EXPECT_LE(cost(planned).total(), 8 * kGb);
  problem_.host_bytes = 6 * kGb;
  EXPECT_ERROR(plan(8 * kGb), "6.00 GB is available", "a file of at most about 12.");
}

TEST_F(OffloadPlan, WhatWasAskedForIsObeyedAsFarAsItFits) {
  build_mixture();
  for (std::size_t layer = 0; layer < 20; ++layer) steps_[2 + (2 * layer)].in_host = true;
  EXPECT_EQ(in_host(plan(80 * kGb), Kind::kExperts), 20U);
  EXPECT_EQ(plan(80 * kGb).context, 131'072U);
  EXPECT_EQ(in_host(plan(8 * kGb), Kind::kExperts), kLayers);
  steps_.back().in_host = false;
  EXPECT_EQ(in_host(plan(8 * kGb), Kind::kExperts), kLayers - 1);
  for (const std::size_t bytes : {std::size_t{0}, kGb}) {
    problem_.request.expert_cache_bytes = bytes;
    EXPECT_EQ(cost(plan(8 * kGb)).expert_cache, bytes);
  }
  problem_.request.expert_cache_bytes = 9 * kGb;
  EXPECT_ERROR(plan(8 * kGb), "--moe-cache-mib");
}

TEST_F(OffloadPlan, UnpinnedEmbeddingsStayOnTheCardAndUnifiedMemoryHasNoOtherPlace) {
  build_mixture();
  problem_.request.pins = false;
  EXPECT_EQ(in_host(plan(8 * kGb), Kind::kTable), 0U);
  problem_.budget.memory.shared_with = cuda::CardMemory::SharedWith::kSystem;
  EXPECT_ERROR(plan(8 * kGb), "the weights alone need");
  steps_.back().in_host = true;
  EXPECT_TRUE(plan(80 * kGb).offload.steps.empty());
}

class MovableSteps : public testing::Test {
 protected:
  /// A letter for each step: its kind's, in capitals if it is to be in host memory.
  std::string places(const TinyModel& tiny, const OffloadRequest& request = {}) {
    const TempDir folder;
    tiny.gguf().write(folder / "tiny.gguf");
    const Model model = ModelFile(folder / "tiny.gguf").model();
    std::string letters;
    const auto notice = [&](std::string_view line) { notices_.emplace_back(line); };
    for (const MovableStep& step : movable_steps(model, request, notice))
      letters += (step.in_host == true ? "TEP" : "tep")[static_cast<int>(step.kind)];
    return letters;
  }

  static PlacementRule rule(const std::string& part, bool in_host = true) {
    return {part, [=](std::string_view name) { return name.find(part) != std::string::npos; },
            in_host};
  }

  std::vector<std::string> notices_;
};

TEST_F(MovableSteps, AreNeitherRoutersNorTheHeadNorATableThatIsTheHead) {
  EXPECT_EQ(places({.architecture = "qwen3moe"}), "tppeppe");
  EXPECT_EQ(places({.tied_head = true}), "pppppppp");
  EXPECT_THAT(notices_, testing::IsEmpty());
}

TEST_F(MovableSteps, TheFirstLayersLeaveUnlessAnEarlierRuleKeepsATensor) {
  const TinyModel tiny{.architecture = "qwen3moe", .layers = 3};
  EXPECT_EQ(places(tiny, {.gpu_layers = 1}), "tPPEPPEppe");
  EXPECT_EQ(places(tiny, {.gpu_layers = 99}), "tppeppeppe");
  EXPECT_EQ(places(tiny, {.rules = {rule("blk.0.ffn", false), rule("_exps")}, .gpu_layers = 2}),
            "tPPeppEppE");
  EXPECT_THAT(notices_, testing::IsEmpty());
}

TEST_F(MovableSteps, AFoldersExpertsHaveTheNamesThatTheyWouldInGguf) {
  const TempDir folder;
  TinyModel{.architecture = "qwen3moe"}.hugging_face().write(folder / "model");
  const Model model = ModelFile(folder / "model").model();
  EXPECT_EQ(std::get<Experts>(model.body.back()).up.back().name, "blk.1.ffn_up_exps.weight");
}

TEST_F(MovableSteps, AUserHearsOfTensorsTakenAlongAndOfARuleWithoutEffect) {
  EXPECT_EQ(places({.architecture = "qwen3moe"}, {.rules = {rule("1.ffn_up"), rule("vision")}}),
            "tppeppE");
  EXPECT_THAT(notices_, ElementsAre(HasSubstr("blk.1.ffn_gate_exps.weight"),
                                    HasSubstr("vision matches no tensor")));
}

}  // namespace
}  // namespace thinbit::test
