// What Backend promises, on a model of one whole layer.

#include <algorithm>

#include "backend/allocation_count.h"
#include "backend/harness.h"
#include "support/backends.h"
#include "support/expect_error.h"

namespace thinbit::test {
namespace {

using Tokens = std::vector<TokenId>;
using Pages = std::vector<std::int32_t>;

constexpr std::size_t kVocabulary = 301;
constexpr std::size_t kWidth = 256;
constexpr Capacity kCapacity{.sequences = 2, .context = 128, .pages = 4};

/// Every step writes a buffer of its own, so that each can be checked from the input it really had.
class OneLayer : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped()) return;
    Model& model = builder_.model;
    embedding_ = {matrix("q8_0", kVocabulary), builder_.buffer(kWidth)};
    model.body.emplace_back(embedding_);
    const BufferId qkv = project(
        model.body, {.label = "qkv",
                     .input = embedding_.output,
                     .norm = RmsNorm{Floats(kWidth, 1), 1e-6F},
                     .matrices = {matrix("q4_k", 256), matrix("q4_k", 128), matrix("q6_k", 128)},
                     .output = builder_.buffer(512)});
    attention_ = {.input = qkv,
                  .heads = 4,
                  .kv_heads = 2,
                  .head_size = 64,
                  .rope = make_rope(64, Rope::Pairing::kHalves),
                  .output = builder_.buffer(kWidth)};
    model.body.emplace_back(attention_);
    const BufferId gated =
        project(model.body, {.label = "gate_up",
                             .input = attention_.output,
                             .matrices = {matrix("q1_0", 256), matrix("q1_0", 256)},
                             .epilogue = Epilogue::kSwiGlu,
                             .output = builder_.buffer(kWidth)});
    project(model.head, {.label = "head",
                         .input = gated,
                         .norm = RmsNorm{Floats(kWidth, 1), 1e-6F},
                         .matrices = {embedding_.table},
                         .output = model.logits});

    backend_ = make_backend(model, kCapacity);
    map_pages_in_order(*backend_, kCapacity);
    for (std::size_t sequence = 0; sequence < kCapacity.sequences; ++sequence) {
      backend_->set_tokens(sequence, 0, prompt_);
      backend_->set_sampling(sequence, {.temperature = 2, .top_k = 50, .seed = sequence});
    }
  }

  Floats row(BufferId buffer, std::size_t index, std::size_t width) {
    return read_row(*backend_, buffer, index, width);
  }

  /// Queues the sampling of what follows `position` in sequence 0.
  void submit_decode(std::int32_t position) {
    const Row only{0, position};
    backend_->submit({.rows = {&only, 1}, .outputs = 1, .sample = true});
  }

  ModelBuilder builder_{kVocabulary};
  Embedding embedding_;
  Attention attention_;
  std::vector<Projection> projections_;
  Tokens prompt_{300, 0, 17, 17, 256, 99, 4, 123};
  std::unique_ptr<Backend> backend_;

 private:
  Matrix matrix(std::string_view type, std::size_t rows) {
    return builder_.matrix(tensor_type(type), rows, kWidth);
  }

  BufferId project(std::vector<Step>& steps, const Projection& step) {
    steps.emplace_back(step);
    projections_.push_back(step);
    return step.output;
  }
};

THINBIT_TEST_ON_EVERY_BACKEND(OneLayer);

TEST_P(OneLayer, EachStepConsumesTheOneBefore) {
  ReferenceAttention reference(attention_);
  const Pages pages{0, 1};
  std::size_t position = 0;
  for (const std::size_t rows : {5, 1, 1, 1}) {
    run(*backend_, {.rows = consecutive_rows(rows, 0, position), .outputs = rows});
    for (std::size_t i = 0; i < rows; ++i, ++position) {
      SCOPED_TRACE("position " + std::to_string(position));
      EXPECT_TRUE(matches(row(embedding_.output, i, kWidth),
                          reference_embedding(embedding_, prompt_[position])));
      const Floats qkv = row(attention_.input, i, input_width(attention_));
      reference.store(pages, position, qkv);
      EXPECT_TRUE(
          matches(row(attention_.output, i, kWidth), reference.attend(pages, position, qkv)));
      for (const Projection& step : projections_) {
        const std::vector<Floats> input{row(step.input, i, kWidth)};
        EXPECT_TRUE(matches(row(step.output, i, output_width(step)),
                            reference_projection(step, input, input).front()))
            << describe(step);
      }
    }
  }
}

TEST_P(OneLayer, TheSameBatchTwiceGivesTheSameBits) {
  for (const std::size_t rows : {1, 8}) {
    const auto logits = [&] {
      poison(*backend_, {}, rows, kVocabulary);
      run(*backend_, {.rows = consecutive_rows(rows), .outputs = rows});
      return row(0, rows - 1, kVocabulary);
    };
    const Floats first = logits();
    for (int repeat = 0; repeat < 3; ++repeat) EXPECT_EQ(logits(), first) << rows << " rows";
  }
}

TEST_P(OneLayer, ASampledTokenFeedsABatchThatIsAlreadyInFlight) {
  constexpr std::int32_t kSteps = 12;
  Tokens overlapped;
  submit_decode(0);
  for (std::int32_t position = 1; position <= kSteps; ++position) {
    if (position < kSteps) submit_decode(position);
    overlapped.push_back(backend_->collect().front());
  }

  for (std::int32_t position = 0; position < kSteps; ++position) {
    const auto index = static_cast<std::size_t>(position);
    if (position > 0) backend_->set_tokens(0, index, {&overlapped[index - 1], 1});
    submit_decode(position);
    EXPECT_EQ(backend_->collect().front(), overlapped[index]) << "after position " << position;
  }
  EXPECT_LT(std::ranges::count(overlapped, overlapped.back()), kSteps / 2);
}

TEST_P(OneLayer, CollectedTokensOutliveLaterSubmissions) {
  submit_decode(0);
  const std::span<const TokenId> held = backend_->collect();
  const TokenId token = held.front();
  submit_decode(1);
  submit_decode(2);
  row(0, 0, 1);  // waits for both
  EXPECT_EQ(held.front(), token);
}

TEST_P(OneLayer, CallsTakeEffectInTheirOrder) {
  submit_decode(0);
  backend_->set_tokens(0, 1, Tokens{42});  // replaces the token that is being sampled
  submit_decode(1);
  backend_->set_tokens(0, 1, Tokens{43});
  EXPECT_TRUE(matches(row(embedding_.output, 0, kWidth), reference_embedding(embedding_, 42)));
}

TEST_P(OneLayer, OnlyTheOutputRowsOfASamplingBatchGiveTokens) {
  const std::vector<Row> rows{{0, 0}, {1, 0}, {0, 1}, {1, 1}, {0, 2}};
  EXPECT_EQ(run(*backend_, {.rows = rows}), Tokens{});
  EXPECT_EQ(run(*backend_, {.rows = rows, .outputs = 2}), Tokens{});
  const Tokens tokens = run(*backend_, {.rows = rows, .outputs = 2, .sample = true});
  const auto want = [&](std::size_t index) {
    const auto seed = static_cast<std::uint64_t>(rows[index].sequence);
    return reference_sample({.temperature = 2, .top_k = 50, .seed = seed}, rows[index].position,
                            row(0, index - 3, kVocabulary))
        .front();
  };
  EXPECT_EQ(tokens, (Tokens{want(3), want(4)}));
}

TEST_P(OneLayer, NonFiniteLogitsLeaveTokenZeroForTheNextBatch) {
  // Position 0 was never computed, so its cache entry is still poison.
  submit_decode(1);
  submit_decode(2);
  EXPECT_EQ(backend_->collect().front(), kNonFiniteLogits);
  EXPECT_TRUE(matches(row(embedding_.output, 0, kWidth), reference_embedding(embedding_, 0)));
}

TEST_P(OneLayer, SamplingAtTheLastPositionLeavesOtherSequencesAlone) {
  backend_->set_tokens(0, kCapacity.context - 1, Tokens{5});
  submit_decode(kCapacity.context - 1);
  backend_->collect();
  run(*backend_, {.rows = consecutive_rows(1, 1)});
  EXPECT_TRUE(
      matches(row(embedding_.output, 0, kWidth), reference_embedding(embedding_, prompt_[0])));
}

TEST_P(OneLayer, CallsOutOfRangeAreErrorsAndChangeNothing) {
  Backend& backend = *backend_;
  const auto submit = [&](const std::vector<Row>& rows, std::size_t outputs = 0) {
    backend.submit({.rows = rows, .outputs = outputs});
  };
  const Tokens two{1, 2};
  Floats values(builder_.model.buffer_widths[0] + 1);
  EXPECT_ERROR(backend.set_tokens(2, 0, two), "sequence 2");
  EXPECT_ERROR(backend.set_tokens(0, 127, two), "context of 128");
  EXPECT_ERROR(backend.set_tokens(0, 0, Tokens{301}), "token 301");
  EXPECT_ERROR(backend.set_tokens(0, 0, Tokens{-1}), "token -1");
  EXPECT_ERROR(backend.set_pages(0, 0, Pages{4}), "page 4");
  EXPECT_ERROR(backend.set_pages(0, 0, Pages{-1}), "page -1");
  EXPECT_ERROR(backend.set_pages(0, 2, Pages{0}), "page table");
  EXPECT_ERROR(backend.set_sampling(2, {}), "sequence 2");
  EXPECT_ERROR(submit({}), "0 rows");
  EXPECT_ERROR(submit(consecutive_rows(kCapacity.rows + 1)), "cannot run");
  EXPECT_ERROR(submit(consecutive_rows(1), 2), "2 outputs");
  EXPECT_ERROR(submit({{2, 0}}), "sequence 2");
  EXPECT_ERROR(submit({{0, 128}}), "position 128");
  EXPECT_ERROR(submit({{0, -1}}), "position -1");
  EXPECT_ERROR(backend.collect(), "no batch");
  EXPECT_ERROR(backend.read(99, 0, {}), "buffer 99");
  EXPECT_ERROR(backend.read(0, kCapacity.outputs, {}), "buffer 0");
  EXPECT_ERROR(backend.write(0, 0, values), "buffer 0");

  submit_decode(0);
  submit_decode(0);
  EXPECT_ERROR(submit_decode(0), "in flight");
  const TokenId token = backend.collect().front();
  EXPECT_GE(token, 0);
  EXPECT_EQ(backend.collect().front(), token);
}

TEST_P(OneLayer, APositionWithoutAPageIsAnError) {
  const auto backend = make_backend(builder_.model, kCapacity);
  backend->set_pages(0, 0, Pages{3});
  EXPECT_ERROR(run(*backend, {.rows = consecutive_rows(2, 0, 63)}), "position 64", "no page");
}

TEST_P(OneLayer, ATiedMatrixIsHeldOnce) {
  Model untied = builder_.model;
  std::get<Projection>(untied.head[0]).matrices = {
      builder_.matrix(*embedding_.table.type, kVocabulary, kWidth)};
  const MemoryUse use = backend_->memory_use();
  EXPECT_GE(make_backend(untied, kCapacity)->memory_use().weights,
            use.weights + embedding_.table.bytes.size());
  EXPECT_EQ(use.kv_cache, kCapacity.pages * kPageTokens * 2 * attention_.kv_heads *
                              attention_.head_size * sizeof(Half));
}

TEST_P(OneLayer, AProfileCountsEachProjectionByItsLabel) {
  submit_decode(0);
  backend_->collect();
  backend_->start_profile();
  for (const std::int32_t position : {1, 2, 3}) {
    submit_decode(position);
    backend_->collect();
  }
  const std::vector<KernelTime> profile = backend_->stop_profile();
  for (const std::string_view label : {"gate_up", "head", "attention", "sample"}) {
    const auto entry = std::ranges::find_if(
        profile, [&](const KernelTime& time) { return time.name.starts_with(label); });
    ASSERT_NE(entry, profile.end()) << label;
    EXPECT_EQ(entry->calls, 3U) << label;
    EXPECT_GT(entry->seconds, 0) << label;
    EXPECT_TRUE(label != "head" || entry->bytes >= 3 * embedding_.table.bytes.size());
  }
}

TEST_P(OneLayer, DecodingAllocatesNothing) {
  backend_->set_sampling(0, {.temperature = 1, .top_k = 40, .top_p = 0.9F, .repeat_penalty = 1.1F});
  const auto decode = [&](std::int32_t first, std::int32_t end) {
    for (std::int32_t position = first; position < end; ++position) {
      submit_decode(position);
      backend_->collect();
    }
  };
  decode(0, 2);  // may capture a graph
  const std::size_t before = allocation_count();
  decode(2, 8);
  EXPECT_EQ(allocation_count(), before);
}

}  // namespace
}  // namespace thinbit::test
