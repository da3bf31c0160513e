// Sliding windows, sinks, heads of 512, and the other ways in which Gemma, gpt-oss, Mistral and
// Muse attend.

#include <array>
#include <limits>

#include "backend/attention_fixture.h"

namespace thinbit::test {
namespace {

using enum Attention::KvSource;

constexpr std::array kShapes{
    Shape{.head_size = 64, .kv_heads = 1, .group = 8, .rotated = 64, .window = 128, .sinks = true},
    Shape{.head_size = 64, .kv_heads = 2, .group = 3, .rotated = 64, .sinks = true},
    Shape{.head_size = 80, .kv_heads = 2, .group = 1, .rotated = 20, .window = 1},
    Shape{.head_size = 128, .kv_heads = 1, .group = 16, .window = 5, .gates_last = true},
    Shape{.head_size = 128, .kv_heads = 1, .group = 2, .rotated = 128, .temperature = {0.5F, 50}},
    Shape{.head_size = 256,
          .kv_heads = 1,
          .group = 2,
          .rotated = 256,
          .query_norm = true,
          .key_norm = true,
          .window = 70,
          .value_norm = true},
    Shape{.head_size = 256,
          .kv_heads = 1,
          .group = 4,
          .rotated = 256,
          .query_norm = true,
          .window = 70,
          .kv_source = kCache},
    Shape{.head_size = 512,
          .kv_heads = 2,
          .group = 3,
          .rotated = 512,
          .query_norm = true,
          .key_norm = true,
          .value_norm = true,
          .kv_source = kKeys},
    Shape{.head_size = 512, .kv_heads = 2, .group = 8, .rotated = 512, .kv_source = kCache},
    Shape{.head_size = 300,
          .kv_heads = 1,
          .group = 1,
          .rotated = 100,
          .gated = true,
          .window = 33,
          .sinks = true},
};

class WindowAttention : public AttentionFixture {};
THINBIT_TEST_ON_EVERY_BACKEND(WindowAttention);

TEST_P(WindowAttention, PromptsAndDecodingPassTheWindow) {
  for (const KvTypes types : {KvTypes{}, KvTypes{KvType::kQ8, KvType::kQ4}}) {
    start(kShapes, {.context = 320, .pages = 5, .rows = 100, .kv_types = types});
    scatter_pages();
    std::size_t position = 0;
    for (const std::size_t rows : {1, 3, 58, 1, 1, 1, 4, 1, 56, 1, 1, 1, 2, 100, 8, 1, 17}) {
      check(consecutive_rows(rows, 0, position));
      position += rows;
    }
  }
}

TEST_P(WindowAttention, SequencesOfDifferentLengthsShareABatch) {
  start(kShapes, {.sequences = 3, .context = 256, .pages = 12});
  scatter_pages();
  fill(0, 200);
  fill(2, 126);
  check({{2, 126}, {1, 0}, {0, 200}});
  check({{0, 202}, {2, 127}, {0, 201}, {2, 128}});
  std::vector<std::size_t> lengths{203, 1, 129};
  check(next_rows({{0, 20}, {1, 2}, {2, 30}}, lengths));
}

// The resident kernel takes a model of one attention step, where each sequence has one row.
TEST_P(WindowAttention, LargeContextsOfEachShapeAlone) {
  for (const Shape& shape : kShapes) {
    for (const KvTypes types : {KvTypes{}, KvTypes{KvType::kQ4, KvType::kQ8}}) {
      if (shape.kv_source == kCache) continue;
      start({&shape, 1}, {.sequences = 2, .context = 320, .pages = 10, .kv_types = types});
      scatter_pages();
      fill(0, 270);
      check({{0, 270}});
      check({{1, 0}, {0, 271}});
      check({{0, 272}, {1, 1}});
    }
  }
}

// With zero queries all positions weigh the same, and each marks one dimension of the output. So a
// position too many or too few shows, as does a sink that each split of the context counts again.
TEST_P(WindowAttention, LargeContextCountsTheWindowAndTheSinkOnce) {
  start(std::array{Shape{.head_size = 64, .kv_heads = 1, .group = 2, .window = 1000, .sinks = true},
                   Shape{.head_size = 64, .kv_heads = 1, .group = 2, .sinks = true},
                   Shape{.head_size = 512, .kv_heads = 1, .group = 2, .window = 700}},
        {.context = 1600, .pages = 25});
  check_positions_count_once(1500);
}

TEST_P(WindowAttention, APageBehindTheWindowMayHoldAnything) {
  start(std::span(kShapes).subspan(5, 2), {.sequences = 2, .context = 256, .pages = 4});
  set_pages(0, {0, 1, 2, 3});
  fill(0, 197);  // the window of the next position begins the third page
  const auto finite = make_input_;
  make_input_ = [](const Attention& step, const Row&) {
    return Floats(step.input_width(), std::numeric_limits<float>::quiet_NaN());
  };
  set_pages(1, {1, 0});
  fill(1, 128);
  make_input_ = finite;
  check(consecutive_rows(1, 0, 197));
  check(consecutive_rows(4, 0, 197));
  check(consecutive_rows(40, 0, 197));
}

}  // namespace
}  // namespace thinbit::test
