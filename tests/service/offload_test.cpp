// Whole models with weights in host memory, against the same models wholly on the card.

#include <gmock/gmock.h>

#include "engine/model_fixture.h"
#include "model/texts.h"
#include "service/loaded_model.h"

namespace thinbit::test {
namespace {

constexpr double kTolerance = 0.06;  // as between any two kernels for one batch
constexpr std::size_t kContext = 1024;

const TinyModel kMixture{
    .architecture = "qwen3moe", .type = "q4_k", .layers = 4, .context = kContext, .experts = 32};

/// Over hundreds of rows, rounding swaps an expert of kMixture somewhere, which moves its logits by
/// as much as a fault would. Here the last of a token's experts weighs too little for that.
const TinyModel kSteadyMixture{.architecture = "qwen3moe",
                               .type = "q4_k",
                               .layers = 4,
                               .context = kContext,
                               .experts = 32,
                               .used_experts = 16,
                               .router_scale = 2};

Capacity batches_of(std::size_t rows, Offload offload = {}) {
  return {.sequences = Texts::kSequences,
          .context = kContext,
          .pages = Texts::kSequences * kContext / kPageTokens,
          .rows = rows,
          .drafts = kMaxDrafts,
          .offload = std::move(offload)};
}

class Offloading : public ModelTest {
 protected:
  Offloading() : ModelTest(kMixture) {}

  [[nodiscard]] Offload in_host(bool projections, std::size_t cached_percent) const {
    Offload offload{.expert_cache_bytes = weight_bytes(model).experts * cached_percent / 100};
    for (const MovableStep& step : movable_steps(model, {}, nullptr)) {
      if (projections || step.kind != MovableStep::Kind::kProjection)
        offload.steps.insert(step.key);
    }
    return offload;
  }

  [[nodiscard]] Texts texts(const Offload& offload) const {
    const Capacity capacity = batches_of(kContext, offload);
    return {cuda::make_backend(model, capacity, cuda_options(BackendKind::kCudaOffload)), model,
            capacity};
  }

  /// The logits of decoding, in batches of every kind, after prompts that stream and that do not.
  static std::vector<std::vector<float>> converse(Texts& texts) {
    std::vector<std::vector<float>> logits;
    const auto decode = [&](const std::vector<std::size_t>& counts) {
      std::ranges::move(texts.decode(counts), std::back_inserter(logits));
    };
    texts.prefill(0, 600);
    texts.prefill(1, 40);
    for (int step = 0; step < 12; ++step) decode({1});
    decode({4, 0, 2});
    texts.prefill(2, 300);
    texts.prefill(3, 200);
    decode({1, 1, 1, 1, 1, 1});
    decode({8, 8, 3});
    return logits;
  }

  static double worst_error(Texts& texts, const std::vector<std::vector<float>>& wanted) {
    double worst = 0;
    for (std::size_t row = 0; const std::vector<float>& logits : converse(texts)) {
      const double error = relative_error(logits, wanted[row++]);
      if (!(error <= worst)) worst = std::isnan(error) ? INFINITY : error;
    }
    return worst;
  }

  void check(const TinyModel& tiny) {
    model = load(tiny);
    Texts on_card = texts({});
    const auto wanted = converse(on_card);
    // What rounding does to this model, whose routers amplify it.
    const Capacity capacity = batches_of(kContext);
    Texts on_cpu(test::make_backend(BackendKind::kCpu, model, capacity), model, capacity);
    const double rounding = worst_error(on_cpu, wanted);
    for (const auto& [projections, percent] :
         {std::pair{true, 0U}, {!tiny.has_experts(), 30U}, {!tiny.has_experts(), 200U}}) {
      if (percent > 0 && !tiny.has_experts()) break;
      for (const Misses misses : {Misses::kFetch, Misses::kCompute, Misses::kSplit}) {
        SCOPED_TRACE(fmt::format("{}% cached, misses {}", percent, static_cast<int>(misses)));
        Offload offload = in_host(projections, percent);
        offload.misses = misses;
        Texts offloaded = texts(offload);
        // The same kernels give the same bits, wherever the weights came from.
        const bool exact = percent > 100 || (misses == Misses::kFetch && tiny.rotation_block == 0);
        EXPECT_LE(worst_error(offloaded, wanted), exact ? 0 : 1.5 * rounding);
        const OffloadCounters counters = offloaded.backend().offload_counters();
        EXPECT_EQ(counters.computed_bytes > 0, misses != Misses::kFetch && percent < 100);
        EXPECT_EQ(counters.fetched_bytes > 0, percent < 100);
      }
    }
  }
};
INSTANTIATE_TEST_SUITE_P(, Offloading, testing::Values(BackendKind::kCudaSeparate),
                         testing::PrintToStringParamName());

TEST_P(Offloading, KeepsTheLogitsOfAMixture) { check(kMixture); }

TEST_P(Offloading, KeepsTheLogitsOfAHybridWithASharedExpert) {
  check({.architecture = "qwen35moe", .layers = 4, .context = kContext, .net_head_size = 128});
}

TEST_P(Offloading, KeepsTheLogitsOfBiasedExpertsOfAnAwkwardSize) {
  check({.architecture = "gpt-oss",
         .hidden_size = 288,
         .heads = 8,
         .kv_heads = 1,
         .context = kContext,
         .expert_size = 288,
         .expert_type = "mxfp4"});
}

TEST_P(Offloading, KeepsTheLogitsOfADenseModel) {
  check({.architecture = "qwen2", .type = "iq3_xxs", .context = kContext, .every_bias = true});
}

TEST_P(Offloading, KeepsTheLogitsOfARotatedModel) {
  check({.architecture = "qwen35",
         .type = "pq2_0",
         .context = kContext,
         .value_heads = 4,
         .gate_type = "bf16",
         .rotation_block = 256});
}

TEST_P(Offloading, KeepsTheLogitsWhereLayersRunOnlyForOutputs) {
  check({.architecture = "gemma4",
         .layers = 4,
         .kv_heads = 1,
         .context = kContext,
         .tied_head = true,
         .shared_kv_layers = 2,
         .layer_input_size = 256});
}

TEST_P(Offloading, NeedsNoPinnedMemory) {
  Offload offload = in_host(/*projections=*/true, 30);
  offload.steps.erase(std::get<Embedding>(model.body.front()).table.bytes.data());
  offload.pins = false;
  Texts on_card = texts({});
  Texts unpinned = texts(offload);
  EXPECT_LE(worst_error(unpinned, converse(on_card)), kTolerance);
}

// Brief enough for racecheck.
TEST_P(Offloading, StreamsFetchesAndComputesInAFewBatches) {
  model = load(kSteadyMixture);
  const auto reply = [](Texts texts) {
    texts.prefill(0, 150);
    texts.prefill(1, 20);
    texts.decode({2, 1});
    return texts.decode({1})[0];
  };
  const std::vector<float> wanted = reply(texts({}));
  for (const Misses misses : {Misses::kFetch, Misses::kCompute}) {
    Offload offload = in_host(/*projections=*/true, 30);
    offload.misses = misses;
    EXPECT_LE(relative_error(reply(texts(offload)), wanted), kTolerance);
  }
}

TEST_P(Offloading, LargeSweepOfEveryPromptLength) {
  const auto sweep = [&](const TinyModel& tiny, bool projections, Misses misses, double tolerance) {
    model = load(tiny);
    Offload offload = in_host(projections, 30);
    offload.misses = misses;
    Texts on_card = texts({});
    Texts offloaded = texts(offload);
    for (std::size_t length = 1; length <= 300; ++length) {
      for (Texts* each : {&on_card, &offloaded}) {
        each->restart(0);
        each->prefill(0, length);
      }
      ASSERT_LE(relative_error(offloaded.decode({1})[0], on_card.decode({1})[0]), tolerance)
          << length;
    }
  };
  for (const bool projections : {false, true}) {
    sweep(kMixture, projections, Misses::kFetch, 0);
    sweep(kSteadyMixture, projections, Misses::kSplit, kTolerance);
  }
}

TEST_P(Offloading, TheCacheLearnsFromDecodingAndNoPromptFlushesIt) {
  for (const Misses misses : {Misses::kFetch, Misses::kCompute}) {
    Offload offload = in_host(/*projections=*/false, 25);
    offload.misses = misses;
    Texts offloaded = texts(offload);
    const auto misses_of_first_token = [&] {
      const std::uint64_t before = offloaded.backend().offload_counters().decoding.misses;
      offloaded.restart(0);
      offloaded.decode({1});
      return offloaded.backend().offload_counters().decoding.misses - before;
    };
    EXPECT_GT(misses_of_first_token(), 0U);
    // Loads in the background land when they do, but before any prompt that streams.
    for (int round = 0; round < 5; ++round) {
      misses_of_first_token();
      offloaded.prefill(1, 150);
    }
    EXPECT_EQ(misses_of_first_token(), 0U);
    for (int round = 0; round < 10; ++round) offloaded.prefill(2, 30);
    offloaded.prefill(3, 900);
    EXPECT_EQ(misses_of_first_token(), 0U);
  }
}

TEST_P(Offloading, RequestsShareBatchesAndThePrefixCache) {
  model = load(kSteadyMixture);
  Capacity capacity = full_capacity(12, 512, 256);
  capacity.offload = in_host(/*projections=*/false, 40);
  Rig server(cuda::make_backend(model, capacity, cuda_options(BackendKind::kCudaOffload)), capacity,
             model);
  std::map<RequestId, Request> requests;
  for (std::uint32_t seed = 0; seed < 20; ++seed) {
    const Request request{
        .prompt = text(20 + (seed * 19), seed % 3), .max_tokens = 24, .sampling = kVaried};
    requests[server.engine.submit(request)] = request;
  }
  server.transcript.drain();
  EXPECT_GT(server.engine.counters().reused_tokens, 0U);
  EXPECT_GT(server.engine.counters().offload.decoding.hits, 0U);
  for (const auto& [id, request] : requests)
    EXPECT_TRUE(is_reply_to(request, server.transcript[id].tokens));
}

// Another program that allocates meanwhile fails this.
TEST_P(Offloading, LargeSweepOfBudgetsStaysWithinEach) {
  const TempDir folder;
  TinyModel tiny = kMixture;
  tiny.hidden_size = 512;
  tiny.experts = 64;
  tiny.gguf().write(folder / "tiny.gguf");
  model = load(tiny);
  const Request request{.prompt = text(300, 1), .max_tokens = 16, .sampling = kVaried};
  const auto kernels =
      cuda::load_kernels(usable_card(), cuda::portable_kernels_requested(), nullptr);
  std::set<std::size_t> host_bytes;
  for (std::size_t budget = std::size_t{60} << 20; !host_bytes.contains(0); budget += 8 << 20) {
    LoadedModel loaded([&] { return LocalModel{folder / "tiny.gguf"}; },
                       {.backend = {.threads = 3, .portable = cuda::portable_kernels_requested()},
                        .max_vram = budget,
                        .notice = [](std::string_view) {}});
    const std::size_t free = cuda::free_bytes(usable_card());
    try {
      loaded.load({.context = 320});
    } catch (const Error& refusal) {
      ASSERT_TRUE(host_bytes.empty()) << refusal.what();
      continue;
    }
    Engine engine = loaded.make_engine();
    const std::vector<TokenId> reply = Transcript(engine).complete(request).tokens;
    EXPECT_LE(free, cuda::free_bytes(usable_card()) + budget);
    EXPECT_TRUE(is_reply_to(request, reply)) << loaded.describe_offload();
    host_bytes.insert(loaded.backend().memory_use().host_weights);
  }
  EXPECT_GT(host_bytes.size(), 1U);
}

}  // namespace
}  // namespace thinbit::test
