#include "service/embedder_plan.h"

#include "model/embedding_model.h"
#include "support/backends.h"
#include "support/temp_dir.h"
#include "support/tiny_model.h"

namespace thinbit::test {
namespace {

constexpr std::size_t kContext = 512;

Model pooled_decoder() {
  const TempDir folder;
  TinyModel{}.gguf().write(folder / "tiny.gguf");
  return read_embedding_model(ModelFile(folder / "tiny.gguf"), {.pooling = Pool::Kind::kLast})
      .model;
}

TEST(EmbedderPlan, BatchesShrinkWithTheBudgetUntilNoneFits) {
  if (cuda::probe().build_version == 0) GTEST_SKIP() << "this build cannot plan for a GPU";
  const Model model = pooled_decoder();
  std::vector<std::size_t> rows;
  for (std::size_t budget = SIZE_MAX; const auto batches = gpu_batches(model, kContext, budget);) {
    EXPECT_GE(batches->limits.rows, kContext);
    rows.push_back(batches->shared_rows);
    const std::size_t bytes = planned_gpu_memory(model, batches->limits).total();
    ASSERT_LE(bytes, budget);
    budget = bytes - 1;
  }
  EXPECT_EQ(rows, (std::vector<std::size_t>{4096, 2048, 1024, 512}));
  EXPECT_FALSE(gpu_batches(model, cuda::kMaxRows + 1, SIZE_MAX));
}

class EmbedderMemory : public BackendTest {};
INSTANTIATE_TEST_SUITE_P(, EmbedderMemory, testing::Values(BackendKind::kCuda),
                         testing::PrintToStringParamName());

TEST_P(EmbedderMemory, StaysWithinThePlan) {
  const Model model = pooled_decoder();
  const EncoderLimits limits = gpu_batches(model, kContext, SIZE_MAX).value().limits;
  const EncoderRunner runner(model, limits, {.card = usable_card()},
                             {.portable = cuda::portable_kernels_requested()});
  EXPECT_LE(runner.backend().memory_use().total(), planned_gpu_memory(model, limits).total());
}

}  // namespace
}  // namespace thinbit::test
