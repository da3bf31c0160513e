// Attention in ragged batches of up to hundreds of rows, and with every type of cache.

#include <array>
#include <limits>

#include "backend/attention_fixture.h"

namespace thinbit::test {
namespace {

using enum Rope::Pairing;
using enum KvType;

constexpr std::array kShapes{
    Shape{64, 2, 3, 64, kAdjacent},
    Shape{80, 2, 1, 20},
    Shape{128, 1, 4, 128, kHalves, true, true},
    Shape{256, 1, 1, 64, kHalves, true, true},
    Shape{64, 1, 16, 64},
    Shape{80, 1, 7, 80, kAdjacent},
    Shape{128, 1, 7, 128, kHalves, false, false, 1.14F},
    Shape{256, 1, 3, 256},
};
/// One for each head size.
constexpr std::span kFewShapes = std::span(kShapes).first<4>();

class PromptAttention : public AttentionFixture {
 protected:
  void start_sequences(std::span<const Shape> shapes, std::size_t sequences, std::size_t pages_each,
                       KvTypes types = {}) {
    start(shapes, {.sequences = sequences,
                   .context = pages_each * kPageTokens,
                   .pages = sequences * pages_each,
                   .rows = 300,
                   .kv_types = types});
    scatter_pages();
    lengths_.assign(sequences, 0);
  }

  void check_runs(const std::vector<SequenceRun>& runs) { check(next_rows(runs, lengths_)); }

  static void check_every_pair_of_types(const std::function<void(KvTypes)>& check_pair) {
    for (const KvType keys : {kF16, kQ8, kQ4}) {
      for (const KvType values : {kF16, kQ8, kQ4}) {
        SCOPED_TRACE("keys of " + std::to_string(code_bits(keys)) + " bits, values of " +
                     std::to_string(code_bits(values)));
        check_pair({keys, values});
      }
    }
  }

  std::vector<std::size_t> lengths_;
};

THINBIT_TEST_ON_EVERY_BACKEND(PromptAttention);

TEST_P(PromptAttention, PromptsShareABatchWithDecodingRows) {
  start_sequences(kShapes, 3, 2);
  check_runs({{0, 33}, {1, 1}, {2, 9}});
  // As a scheduler orders them: the last token of a prompt stands among the outputs.
  check_runs({{0, 34}, {2, 2}, {1, 1}, {0, 1}});
}

TEST_P(PromptAttention, RowsOfALongBatchMayComeInAnyOrder) {
  start_sequences(kFewShapes, 2, 2);
  std::vector<Row> rows = next_rows({{0, 70}, {1, 9}}, lengths_);
  random_.shuffle(rows);
  check(rows);
}

TEST_P(PromptAttention, LargePromptInOneBatch) {
  start_sequences(kShapes, 1, 5);
  check_runs({{0, 300}});
  check_runs({{0, 1}});
}

TEST_P(PromptAttention, LargeRaggedBatchesStartInsidePages) {
  start_sequences(kShapes, 8, 5);
  check_runs({{0, 129}, {1, 2}, {2, 61}, {3, 8}, {4, 31}, {5, 33}, {6, 9}, {7, 1}});
  check_runs({{7, 1}, {2, 129}, {6, 1}, {0, 31}, {1, 33}, {5, 9}, {4, 8}, {3, 2}});
  check_runs({{0, 33}, {2, 9}, {1, 1}, {3, 1}, {4, 1}, {5, 1}, {6, 1}, {7, 1}});
  for (const std::size_t count : {2, 8, 9, 31}) check_runs({{2, count}});
}

TEST_P(PromptAttention, LargeBatchesOfSingleRows) {
  constexpr std::size_t kSequences = 70;
  start_sequences(kFewShapes, kSequences, 3);
  check_runs({{3, 127}, {40, 63}, {69, 20}});
  for (const std::size_t count : {9, 33, 70}) {
    std::vector<SequenceRun> runs;
    while (runs.size() < count) runs.push_back({runs.size(), 1});
    check_runs(runs);
  }
}

TEST_P(PromptAttention, GatedHeadsInPromptAndDecode) {
  constexpr std::array kGated{
      Shape{256, 2, 3, 64, kHalves, true, true, 1, true},
      Shape{128, 1, 4, 32, kHalves, true, true, 1, true},
      Shape{80, 2, 1, 20, kAdjacent, false, false, 1, true},
  };
  for (const KvTypes types : {KvTypes{}, KvTypes{kQ8, kQ4}}) {
    start_sequences(kGated, 3, 3, types);
    check_runs({{0, 1}});
    check_runs({{0, 1}, {1, 1}, {2, 1}});
    check_runs({{0, 8}});
    check_runs({{0, 9}});
    check_runs({{1, 130}, {2, 2}, {0, 1}});
    check_runs({{1, 1}});
  }
}

// A long context is split between processors, and the gate belongs after their results are joined.
TEST_P(PromptAttention, LargeContextOfGatedHeads) {
  start_sequences(std::array{Shape{256, 1, 6, 64, kHalves, true, true, 1, true}}, 1, 9);
  const auto ordinary = make_input_;
  make_input_ = [&](const Attention& step, const Row& row) {
    Floats input = ordinary(step, row);
    input[step.head_size] = -200;  // gates beyond the range of exp
    input[step.head_size + 1] = 200;
    return input;
  };
  fill(0, 500);
  check(consecutive_rows(1, 0, 500));
  check(consecutive_rows(3, 0, 501));
  check(consecutive_rows(33, 0, 504));
}

TEST_P(PromptAttention, EveryPairOfCacheTypesInPromptAndDecode) {
  check_every_pair_of_types([&](KvTypes types) {
    start_sequences(kFewShapes, 2, 2, types);
    check_runs({{0, 61}, {1, 1}});
    check_runs({{0, 1}});
    check_runs({{1, 1}, {0, 9}});
    check_runs({{0, 1}, {1, 1}});
    check_runs({{0, 3}});
  });
}

TEST_P(PromptAttention, LargeContextsInQuantisedCaches) {
  for (const KvTypes types : {KvTypes{kQ8, kQ4}, KvTypes{kQ4, kQ8}}) {
    start_sequences(std::array{Shape{128, 1, 2, 128}, Shape{36, 2, 1, 36}}, 1, 9, types);
    fill(0, 500);
    check(consecutive_rows(33, 0, 500));
    check(consecutive_rows(1, 0, 533));
  }
}

TEST_P(PromptAttention, QuantisedCachesKeepZerosAndNanButNoStaleEntry) {
  const auto ordinary = make_input_;
  const auto constant = [](float value) {
    return [value](const Attention& step, const Row&) { return Floats(step.input_width(), value); };
  };
  for (const KvType type : {kQ8, kQ4}) {
    start_sequences(std::array{Shape{80, 2, 2, 80}}, 1, 1, {type, type});
    make_input_ = constant(1e30F);
    fill(0, 40);
    make_input_ = constant(0);
    check_runs({{0, 2}});
    make_input_ = ordinary;
    check_runs({{0, 1}});
    check_runs({{0, 9}});
    make_input_ = [&](const Attention& step, const Row& row) {
      Floats input = ordinary(step, row);
      input[(step.heads * step.head_size) + 5] = std::numeric_limits<float>::quiet_NaN();  // a key
      return input;
    };
    check_runs({{0, 1}});
  }
}

}  // namespace
}  // namespace thinbit::test
