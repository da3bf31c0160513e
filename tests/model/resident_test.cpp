// Whole models in the resident kernel, against the same models in separate kernels.

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <set>

#include "model/model_file.h"
#include "model/texts.h"
#include "support/backends.h"
#include "support/temp_dir.h"
#include "support/tiny_model.h"

namespace thinbit::test {
namespace {

constexpr double kTolerance = 0.06;
constexpr std::size_t kContext = 2048;

Texts make_texts(BackendKind kind, const TinyModel& tiny, KvTypes kv_types = {},
                 int blocks = resident_blocks()) {
  const TempDir folder;
  tiny.gguf().write(folder / "tiny.gguf");
  const Model model = ModelFile(folder / "tiny.gguf").model();
  const Capacity capacity{.sequences = Texts::kSequences,
                          .context = kContext,
                          .pages = Texts::kSequences * kContext / kPageTokens,
                          .rows = kContext,
                          .kv_types = kv_types,
                          .drafts = kMaxDrafts};
  if (kind == BackendKind::kCpu) return {make_backend(kind, model, capacity), model, capacity};
  cuda::Options options = cuda_options(kind);
  options.resident_blocks = blocks;
  return {cuda::make_backend(model, capacity, options), model, capacity};
}

/// Across a position at which the context is split once more, and beside another sequence.
void check_drafts_change_no_bit(BackendKind kind, const TinyModel& tiny, KvTypes kv_types,
                                int blocks) {
  const auto logits_in = [&](const std::vector<std::vector<std::size_t>>& batches) {
    Texts texts = make_texts(kind, tiny, kv_types, blocks);
    texts.prefill(0, 506);
    texts.prefill(1, 1400);
    std::vector<std::vector<float>> logits;
    for (const auto& counts : batches)
      std::copy_n(texts.decode(counts).begin(), counts.front(), std::back_inserter(logits));
    return logits;
  };
  const auto alone = logits_in(std::vector(12, std::vector<std::size_t>{1}));
  const auto together = logits_in({{4}, {3, 1}, {2}, {1, 3}, {1, 1, 1, 1}, {1}});
  for (std::size_t row = 0; row < alone.size(); ++row)
    ASSERT_EQ(relative_error(together[row], alone[row]), 0) << "token " << row;
}

TEST(DraftsOnTheCpu, ChangeNoBit) {
  for (TinyModel tiny : {TinyModel{.type = "q2_0"}, TinyModel{.type = "f16"},
                         TinyModel{.architecture = "qwen35moe", .type = "q4_0", .layers = 4},
                         TinyModel{.architecture = "gemma3", .type = "q8_0", .window = 200}}) {
    SCOPED_TRACE(tiny.architecture + ' ' + tiny.type);
    tiny.context = kContext;
    tiny.intermediate_size = 256;
    check_drafts_change_no_bit(BackendKind::kCpu, tiny, {}, 0);
  }
}

class Resident : public BackendTest {
 protected:
  /// Batches of more than four rows leave the resident kernel, so sequences come and go.
  static void check(TinyModel tiny, KvTypes kv_types = {}, int blocks = resident_blocks()) {
    tiny.context = kContext;
    Texts resident = make_texts(BackendKind::kCuda, tiny, kv_types, blocks);
    Texts separate = make_texts(BackendKind::kCudaSeparate, tiny, kv_types);
    ASSERT_TRUE(cuda::has_resident_kernel(resident.backend()));
    for (Texts* texts : {&resident, &separate}) {
      texts->prefill(0, 1918);
      texts->prefill(1, 126);
      texts->prefill(2, 300);
    }
    // Per-layer inputs come from separate kernels.
    if (tiny.layer_input_size == 0)
      check_drafts_change_no_bit(BackendKind::kCuda, tiny, kv_types, blocks);
    const std::vector<std::vector<std::size_t>> batches{
        {1},       {4},          {0, 1}, {0, 3},          {1, 1, 1, 1},    {1, 1, 1, 1, 1, 1},
        {2, 0, 2}, {0, 0, 0, 1}, {7},    {0, 1, 0, 0, 3}, {1, 0, 1, 0, 1}, {1}};
    for (const auto& counts : batches) {
      const auto actual = resident.decode(counts);
      const auto expected = separate.decode(counts);
      for (std::size_t row = 0; row < expected.size(); ++row) {
        ASSERT_LE(relative_error(actual[row], expected[row]), kTolerance)
            << "row " << row << " of " << testing::PrintToString(counts);
      }
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, Resident, testing::Values(BackendKind::kCuda),
                         testing::PrintToStringParamName());

TEST_P(Resident, AgreesInADenseModel) { check({.type = "q2_0", .layers = 5}); }

TEST_P(Resident, AgreesWithBiasesAndAQuantizedCache) {
  check({.architecture = "qwen2", .type = "q6_k", .head_size = 128, .every_bias = true},
        {KvType::kQ8, KvType::kQ8});
}

TEST_P(Resident, AgreesInAHybridModel) {
  check({.architecture = "qwen35",
         .type = "q4_k",
         .layers = 4,
         .head_size = 256,
         .net_head_size = 128});
}

TEST_P(Resident, DecodesAfterAnImageAsTheCpuDoes) {
  const TinyModel tiny{.architecture = "qwen35", .type = "q8_0", .layers = 4, .context = kContext};
  const auto values = std::make_shared<std::vector<float>>(400 * tiny.hidden_size);
  std::ranges::generate(*values, [x = 0.0F]() mutable { return std::sin(x += 1.7F); });
  const auto logits_of = [&](BackendKind kind, std::size_t columns) {
    Texts texts = make_texts(kind, tiny);
    EXPECT_EQ(cuda::has_resident_kernel(texts.backend()), kind == BackendKind::kCuda);
    texts.backend().set_images(1, {{{5, 400, columns, {values, values->data()}}}});
    texts.prefill(0, 30);
    texts.prefill(1, 403);
    std::vector<std::vector<float>> logits;
    // The first batch ends the image, and the others replay graphs.
    for (const auto& counts : std::vector<std::vector<std::size_t>>{
             {0, 3}, {0, 1}, {0, 1}, {0, 1}, {1, 1}, {1, 3}, {0, 1}, {1, 1, 1, 1, 1, 1}, {1}})
      std::ranges::move(texts.decode(counts), std::back_inserter(logits));
    return logits;
  };
  const auto expected = logits_of(BackendKind::kCpu, 20);
  // In a single row of tokens the image saves no positions, which has to show.
  EXPECT_GT(relative_error(logits_of(BackendKind::kCpu, 400)[4], expected[4]), 2 * kTolerance);
  for (const BackendKind kind : {BackendKind::kCuda, BackendKind::kCudaSeparate}) {
    const auto actual = logits_of(kind, 20);
    for (std::size_t row = 0; row < expected.size(); ++row)
      EXPECT_LE(relative_error(actual[row], expected[row]), kTolerance) << kind << " row " << row;
  }
}

TEST_P(Resident, AgreesInARotatedModelWithFloatGates) {
  check({.architecture = "qwen35",
         .type = "pq2_0",
         .layers = 4,
         .value_heads = 4,
         .gate_type = "bf16",
         .rotation_block = 256});
}

TEST_P(Resident, AgreesInEachFamilyWithExperts) {
  check({.architecture = "qwen3moe", .type = "q4_k", .layers = 3});
  check({.architecture = "granitemoe", .type = "q4_0", .tied_head = true, .expert_size = 128});
  check({.architecture = "qwen35moe", .type = "q8_0", .layers = 4, .net_head_size = 128});
}

TEST_P(Resident, AgreesInGemma3WithAResidualPastFloat16) {
  check({.architecture = "gemma3",
         .type = "q4_0",
         .layers = 3,
         .head_size = 256,
         .tied_head = true,
         .window = 200,
         .post_norm_scale = 1e5F});
}

TEST_P(Resident, AgreesInGemma4WithHeadsOf256And512) {
  check({.architecture = "gemma4",
         .type = "q4_k",
         .layers = 4,
         .head_size = 256,
         .tied_head = true,
         .window = 1024,
         .keys_are_values = true});
}

TEST_P(Resident, AgreesInGemma4WithExpertsOfAnAwkwardSize) {
  check({.architecture = "gemma4",
         .type = "q4_0",
         .intermediate_size = 352,
         .head_size = 256,
         .tied_head = true,
         .window = 100,
         .keys_are_values = true,
         .mlp_and_experts = true,
         .expert_size = 96,
         .fused_experts = true});
}

TEST_P(Resident, AgreesInGemma4WithSharedCachesAndLayerInputs) {
  check({.architecture = "gemma4",
         .type = "q8_0",
         .layers = 4,
         .kv_heads = 1,
         .head_size = 256,
         .tied_head = true,
         .window = 512,
         .shared_kv_layers = 2,
         .layer_input_size = 256});
}

TEST_P(Resident, AgreesInGptOss) {
  check({.architecture = "gpt-oss",
         .hidden_size = 288,
         .heads = 8,
         .kv_heads = 1,
         .window = 128,
         .expert_size = 288,
         .expert_type = "mxfp4"});
}

TEST_P(Resident, AgreesInMistral3) {
  check({.architecture = "mistral3", .type = "q4_k", .head_size = 128});
}

TEST_P(Resident, AgreesInMuseGlimmer) {
  check({.architecture = "muse-glimmer",
         .type = "q4_0",
         .layers = 4,
         .heads = 16,
         .kv_heads = 1,
         .head_size = 128,
         .sliding_period = 4});
}

TEST_P(Resident, AgreesInMaple) {
  check({.architecture = "maple", .type = "tq2_0", .head_size = 128, .window = 512});
}

TEST_P(Resident, AgreesInALargeModelWhoseInputComesInSlabs) {
  check({.type = "q1_0",
         .layers = 1,
         .hidden_size = 1024,
         .intermediate_size = 13312,
         .heads = 16,
         .kv_heads = 1});
}

TEST_P(Resident, AgreesWhereBlocksShareTheTasksLeftOver) {
  check({.type = "q1_0", .layers = 1, .hidden_size = 3072, .intermediate_size = 512}, {}, 5);
  check({.type = "q4_0", .layers = 1, .intermediate_size = 6144, .every_bias = true}, {}, 7);
}

// A lost or early hand-off would show in a log probability, which depends on every logit.
TEST_P(Resident, ALargeNumberOfTokensGiveTheSameBitsTwice) {
  constexpr std::size_t kTokens = 100'000;
  const Texts texts = make_texts(BackendKind::kCuda, {.architecture = "qwen35",
                                                      .type = "q2_0",
                                                      .hidden_size = 1024,
                                                      .intermediate_size = 4608,
                                                      .heads = 16,
                                                      .kv_heads = 8,
                                                      .context = kContext,
                                                      .key_heads = 8,
                                                      .value_heads = 16});
  Backend& backend = texts.backend();
  ASSERT_TRUE(cuda::has_resident_kernel(backend));
  const auto decode = [&] {
    std::vector<std::uint32_t> bits;
    const auto collect = [&] {
      backend.collect();
      bits.push_back(std::bit_cast<std::uint32_t>(backend.logprobs(0).chosen));
    };
    for (std::size_t step = 0; step < kTokens; ++step) {
      const Row row{0, static_cast<std::int32_t>(step % kContext)};
      if (row.position == 0) {
        backend.set_tokens(0, 0, std::array{TokenId{0}});
        backend.set_sampling(0, {.temperature = 1, .seed = step, .logprobs = true});
      }
      backend.submit({{&row, 1}, 1, true});
      if (step > 0) collect();
    }
    collect();
    return bits;
  };
  const std::vector<std::uint32_t> first = decode();
  EXPECT_TRUE(decode() == first);
  EXPECT_GT(std::set(first.begin(), first.end()).size(), kTokens / 2);
}

}  // namespace
}  // namespace thinbit::test
