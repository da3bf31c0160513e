// The steps of encoders, against float64.

#include <cmath>
#include <numeric>

#include "backend/harness.h"
#include "backend/reference_math.h"
#include "support/backends.h"
#include "support/expect_error.h"

namespace thinbit::test {
namespace {

using Lengths = std::vector<std::size_t>;
using Rows = std::vector<Floats>;

constexpr std::size_t kRows = 720;
const Capacity kCapacity{
    .sequences = 40, .context = kRows, .pages = 1, .rows = kRows, .outputs = 9};

class EncoderSteps : public BackendTest {
 protected:
  void start() {
    backend_ = make_backend(builder_.model, kCapacity);
    const std::vector<std::int32_t> pages(ceil_div(kRows, kPageTokens));
    for (std::size_t sequence = 0; sequence < kCapacity.sequences; ++sequence)
      backend_->set_pages(sequence, 0, pages);
  }
  void start_with(Step step) {
    builder_.model.body = {std::move(step)};
    start();
  }

  static Region region(BufferId buffer, std::size_t first = 0) { return {buffer, first, kRows}; }

  Rows write_random(Region where, std::size_t count, std::size_t width, float deviation = 1,
                    float mean = 0) {
    Rows rows(count);
    for (Floats& row : rows) row = builder_.random.normal(width, deviation, mean);
    write_guarded(*backend_, where, rows);
    return rows;
  }

  /// Runs sequences of these lengths, and compares the rows of `output` with `want`.
  void expect(const Lengths& lengths, Region output, std::span<const Estimates> want,
              std::size_t outputs = 0) {
    poison(*backend_, output, want.size(), want.front().size());
    std::vector<Row> rows;
    for (std::size_t sequence = 0; sequence < lengths.size(); ++sequence)
      std::ranges::copy(consecutive_rows(lengths[sequence], sequence), std::back_inserter(rows));
    run(*backend_, {.rows = rows, .outputs = outputs});
    EXPECT_TRUE(holds_guarded(*backend_, output, want)) << describe(rows);
  }

  /// `rope_parts` is 0 for no RoPE.
  void check_attention(std::size_t heads, std::size_t head_size, std::size_t rope_parts,
                       bool normed, std::span<const Lengths> batches) {
    SCOPED_TRACE(testing::Message() << heads << " heads of " << head_size);
    const std::size_t size = heads * head_size;
    const BufferId input = builder_.buffer(3 * size);
    const auto source = [&](std::size_t index) {
      return FullAttention::Heads{input, index * size,
                                  normed ? std::optional(builder_.norm(head_size)) : std::nullopt};
    };
    FullAttention step{.queries = source(2),
                       .keys = source(0),
                       .values = source(1),
                       .heads = heads,
                       .head_size = head_size,
                       .scale = 2 / std::sqrt(static_cast<float>(head_size)),
                       .rope_parts = std::max<std::size_t>(rope_parts, 1),
                       .output = builder_.buffer(size)};
    const BufferId turns = builder_.buffer(head_size);
    if (rope_parts > 0) step.turns = turns;
    start_with(step);
    for (const Lengths& lengths : batches) {
      const std::size_t count = std::reduce(lengths.begin(), lengths.end());
      const Rows inputs = write_random(region(input), count, 3 * size);
      const Rows angles = write_random(region(turns), count, head_size, 0.7F);
      std::vector<Estimates> want;
      for (const std::size_t length : lengths) {
        std::ranges::move(
            reference_full_attention(step, std::span(inputs).subspan(want.size(), length),
                                     std::span(angles).subspan(want.size(), length)),
            std::back_inserter(want));
      }
      expect(lengths, region(step.output), want);
    }
  }

  ModelBuilder builder_;
  std::unique_ptr<Backend> backend_;
};
INSTANTIATE_TEST_SUITE_P(, EncoderSteps,
                         testing::Values(BackendKind::kCpu, BackendKind::kCpuBaseline,
                                         BackendKind::kCuda),
                         testing::PrintToStringParamName());

TEST_P(EncoderSteps, FullAttentionSeesAllOfItsOwnSequenceAndNoOther) {
  const std::vector<Lengths> batches{{1, 129, 33, 2}, {1}, Lengths(40, 7), {128, 128}};
  for (const std::size_t head_size : {8U, 32U, 64U, 72U, 96U, 200U, 512U})
    check_attention(head_size < 200 ? 3 : 1, head_size, 0, /*normed=*/false, batches);
}

TEST_P(EncoderSteps, FullAttentionNormsAndRotatesItsHeads) {
  const std::vector<Lengths> batches{{37, 100}};
  check_attention(5, 72, 1, /*normed=*/false, batches);
  check_attention(9, 64, 2, /*normed=*/true, batches);
  check_attention(2, 12, 2, /*normed=*/true, batches);
}

TEST_P(EncoderSteps, FullAttentionGoesRoundItsRingInALongSequence) {
  const std::vector<Lengths> batches{{3, 701}};
  for (const std::size_t head_size : {32U, 80U, 256U})
    check_attention(1, head_size, 1, /*normed=*/false, batches);
}

TEST_P(EncoderSteps, ElementwiseAppliesEachFunction) {
  using enum Elementwise::Function;
  for (const auto function : {kGelu, kGeluTanh, kTanh, kClamp, kAffine}) {
    for (const std::size_t size : {1U, 203U, 4304U}) {
      const Elementwise step{.function = function,
                             .input = builder_.buffer(size),
                             .size = size,
                             .least = -1,
                             .most = 2,
                             .shift = builder_.random.normal(size),
                             .scale = builder_.random.normal(size),
                             .output = builder_.buffer(size)};
      start_with(step);
      std::vector<Estimates> want;
      for (const Floats& row : write_random(region(step.input), 5, size, 4))
        want.push_back(reference_elementwise(step, row));
      expect({5}, region(step.output), want);
    }
  }
}

TEST_P(EncoderSteps, LayerNormTakesRowsOfAnySizeInTheBodyAndTheHead) {
  constexpr std::size_t kCount = 11;
  for (const std::size_t size : {3U, 384U, 1152U, 6913U}) {
    for (const bool in_head : {false, true}) {
      const BufferId addend = builder_.buffer(size);
      const LayerNorm step{.input = builder_.buffer(size),
                           .add = in_head == (size == 384) ? std::optional(addend) : std::nullopt,
                           .weight = builder_.random.normal(size),
                           .bias = builder_.random.normal(size),
                           .epsilon = 0.25F,
                           .output = builder_.buffer(size)};
      builder_.model.body = builder_.model.head = {};
      (in_head ? builder_.model.head : builder_.model.body) = {step};
      start();
      const std::size_t first = in_head ? 7 : 0;
      const Rows inputs = write_random(region(step.input, first), kCount - first, size, 2, 5);
      const Rows added = write_random(region(addend, first), kCount - first, size);
      std::vector<Estimates> want(inputs.size());
      for (std::size_t i = 0; i < want.size(); ++i)
        want[i] = reference_layer_norm(step, inputs[i], added[i]);
      expect({kCount}, region(step.output, first), want, in_head ? want.size() : 0);
    }
  }
}

TEST_P(EncoderSteps, LayerNormIsNotUpsetByALargeMean) {
  const LayerNorm step{.input = builder_.buffer(4),
                       .weight = {1, 2, 3, 4},
                       .bias = {0, 0, 0, 1},
                       .output = builder_.buffer(4)};
  start_with(step);
  write_guarded(*backend_, region(step.input), Rows{{1001, 1003, 1001, 1003}});
  expect({1}, region(step.output),
         std::vector<Estimates>{{{-1, 1e-6}, {2, 1e-6}, {-3, 1e-6}, {5, 1e-6}}});
}

TEST_P(EncoderSteps, PoolPutsARowForEachGroupAtTheEndOfTheBatch) {
  using enum Pool::Kind;
  constexpr std::size_t kSize = 131;
  constexpr std::size_t kCount = 45;
  const Lengths sequences{1, 30, 14};
  for (const auto& [kind, group] : std::vector<std::pair<Pool::Kind, std::size_t>>{
           {kMean, 0}, {kFirst, 0}, {kLast, 0}, {kMean, 9}, {kConcatenate, 5}}) {
    const Pool step{.kind = kind,
                    .input = builder_.buffer(kSize),
                    .size = kSize,
                    .group = group,
                    .output = builder_.buffer(kind == kConcatenate ? group * kSize : kSize)};
    start_with(step);
    const Rows inputs = write_random(region(step.input), kCount, kSize);
    std::vector<Estimates> want;
    for (std::span rest(inputs);
         const std::size_t count : group == 0 ? sequences : Lengths(kCount / group, group)) {
      want.push_back(reference_pool(step, rest.first(count)));
      rest = rest.subspan(count);
    }
    expect(sequences, region(step.output, kCount - want.size()), want);
  }
}

TEST_P(EncoderSteps, ABagSumsTheRowsOfATableThatAnInputNames) {
  for (const char* type : {"f16", "q4_0"}) {
    const Embedding step{.table = builder_.matrix(tensor_type(type), 50, 160),
                         .bag = {{.buffer = builder_.buffer(5), .column = 1, .size = 2}},
                         .output = builder_.buffer(160)};
    start_with(step);
    const auto mixed = [&](TokenId first, double weight, TokenId second) {
      Estimates sums = reference_embedding(step, first);
      const Estimates other = reference_embedding(step, second);
      for (std::size_t i = 0; i < sums.size(); ++i) {
        sums[i].tolerance += kFloatError * std::abs(sums[i].value);
        sums[i] = plus(sums[i], weight * other[i].value);
      }
      return sums;
    };
    backend_->write_rows(step.bag->buffer, 0, 5, Floats{-1, 49, 1, 0, 0.25F, -1, 17, 1, 33, -1});
    expect({1, 1}, region(step.output), std::vector{mixed(49, 0.25, 0), mixed(17, -1, 33)});

    backend_->write_rows(step.bag->buffer, 1, 5, Floats{-1, 0, 1, 50, 1});
    EXPECT_ERROR(run(*backend_, {.rows = consecutive_rows(2)}), "table");
  }
}

TEST_P(EncoderSteps, ManyRowsAreWrittenAndReadAtOnce) {
  constexpr std::size_t kWidth = 64;
  builder_.model.buffer_sizes.push_back(kWidth);
  const BufferId buffer = builder_.model.buffer_sizes.size() - 1;
  start();
  for (const std::size_t width : {kWidth, std::size_t{5}}) {
    const Floats values = builder_.random.normal(7 * width);
    backend_->write_rows(buffer, 0, width, std::span(values).first(2 * width));
    backend_->write_rows(buffer, 2, width, std::span(values).last(5 * width));
    Floats found(values.size());
    backend_->read_rows(buffer, width, found);
    EXPECT_EQ(found, values);
    EXPECT_EQ(read_row(*backend_, buffer, 6, width).back(), values.back());
    EXPECT_ERROR(backend_->write_rows(buffer, kRows - 6, width, values), "in row 720");
  }
}

}  // namespace
}  // namespace thinbit::test
