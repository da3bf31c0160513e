// What images change in a decoder's steps: embeddings, M-RoPE, and attention to later positions.

#include <array>

#include "backend/attention_fixture.h"
#include "support/expect_error.h"

namespace thinbit::test {
namespace {

class Images : public AttentionFixture {};
THINBIT_TEST_ON_EVERY_BACKEND(Images);

TEST_P(Images, MRopeFollowsTheirRowsAndColumnsAndThenLagsBehindThePosition) {
  for (const Shape& shape :
       {Shape{.head_size = 64, .kv_heads = 2, .group = 2, .rotated = 64, .mrope = true},
        Shape{.head_size = 256, .kv_heads = 1, .group = 4, .rotated = 64, .mrope = true}}) {
    start({&shape, 1}, {.sequences = 3, .context = 192, .pages = 9, .rows = 100});
    scatter_pages();
    set_images(0, {{3, 60, 12}, {70, 14, 2}});
    set_images(2, {{1, 6, 3}});
    std::vector<std::size_t> lengths(3);
    const auto check_runs = [&](const std::vector<SequenceRun>& runs) {
      check(next_rows(runs, lengths));
    };
    check_runs({{0, 20}, {1, 12}, {2, 3}});
    check_runs({{2, 1}});
    check_runs({{2, 5}, {0, 70}});
    check_runs({{0, 1}});
    check_runs({{0, 1}});
    check_runs({{1, 1}, {2, 1}, {0, 1}});
    check_runs({{0, 3}, {1, 1}});
    check_runs({{1, 1}});

    set_images(0, {});
    lengths[0] = 0;
    check_runs({{0, 90}});
    check_runs({{0, 1}});
  }
}

TEST_P(Images, TheirRowsSeeEachOtherInTheLayersThatSaySo) {
  const auto seeing = [](std::size_t head_size, std::size_t group, std::size_t window) {
    return Shape{.head_size = head_size,
                 .kv_heads = 1,
                 .group = group,
                 .rotated = 32,
                 .window = window,
                 .sees_whole_images = true};
  };
  const std::array shapes{seeing(64, 1, 0), seeing(128, 3, 40), seeing(256, 2, 100),
                          seeing(512, 4, 0),
                          Shape{.head_size = 64, .kv_heads = 1, .group = 2, .rotated = 64}};
  for (const KvTypes types : {KvTypes{}, KvTypes{KvType::kQ8, KvType::kQ8}}) {
    start(shapes, {.sequences = 2, .context = 320, .pages = 10, .rows = 260, .kv_types = types});
    scatter_pages();
    set_images(0, {{5, 200, 20}, {210, 16, 4}, {240, 2, 1}});
    set_images(1, {{1, 3, 3}});
    std::vector<std::size_t> lengths(2);
    check(next_rows({{1, 1}, {0, 230}}, lengths));
    check(next_rows({{0, 1}, {1, 3}}, lengths));
    check(next_rows({{1, 1}, {0, 14}}, lengths));
    check(next_rows({{0, 1}}, lengths));
    // A prompt may resume inside an image that the prefix cache holds in part.
    check(consecutive_rows(4, 0, 222));
  }
}

TEST_P(Images, ABatchThatCutsOneThatIsSeenWholeIsRefused) {
  const Shape shape{.head_size = 64, .kv_heads = 1, .group = 1, .sees_whole_images = true};
  start({&shape, 1}, {.context = 64, .pages = 1});
  scatter_pages();
  set_images(0, {{2, 10, 5}});
  EXPECT_ERROR(fill(0, 11), "position 10 sees the rest of its image");
}

TEST_P(Images, TheirEmbeddingsReplaceThoseOfTheFirstTableOnly) {
  constexpr std::size_t kWidth = 96;
  constexpr TokenId kFiller = 7;
  ModelBuilder builder(10);
  const auto table = [&] {
    return Embedding{.table = builder.matrix(tensor_type("q8_0"), 10, kWidth),
                     .scale = 3,
                     .output = builder.buffer(kWidth)};
  };
  const std::array steps{table(), table()};
  builder.model.body = {steps[0], steps[1]};
  const Capacity capacity{.sequences = 2, .context = 64, .pages = 2};
  const auto backend = make_backend(builder.model, capacity);
  map_pages_in_order(*backend, capacity);
  for (const std::size_t sequence : {0U, 1U})
    backend->set_tokens(sequence, 0, std::vector(20, kFiller));
  const auto values = std::make_shared<const Floats>(builder.random.normal(10 * kWidth));
  const auto from_row = [&](std::size_t row) {
    return std::shared_ptr<const float>(values, &(*values)[row * kWidth]);
  };
  backend->set_images(
      1, std::vector<ImageSpan>{{2, 6, 3, from_row(4)}, {8, 4, 2, from_row(0)}, {15, 1, 1}});

  const std::vector<Row> rows{{0, 3}, {1, 4}, {1, 5}, {1, 7}, {1, 8}, {1, 9}, {0, 10}, {1, 12}};
  const std::array<int, 8> image_rows{-1, 6, 7, 9, 0, 1, -1, -1};
  run(*backend, {.rows = rows});
  for (std::size_t row = 0; row < rows.size(); ++row) {
    Estimates want = reference_embedding(steps[0], kFiller);
    for (std::size_t i = 0; image_rows[row] >= 0 && i < kWidth; ++i)
      want[i] = {from_row(static_cast<std::size_t>(image_rows[row])).get()[i]};
    EXPECT_TRUE(matches(read_row(*backend, steps[0].output, row, kWidth), want)) << row;
    EXPECT_TRUE(matches(read_row(*backend, steps[1].output, row, kWidth),
                        reference_embedding(steps[1], kFiller)));
  }
  EXPECT_ERROR(run(*backend, {.rows = consecutive_rows(1, 1, 15)}), "no embeddings");
}

}  // namespace
}  // namespace thinbit::test
