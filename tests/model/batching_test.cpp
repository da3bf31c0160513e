// However a text is cut into batches, and whatever shares them, its logits agree.

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "model/model_file.h"
#include "support/backends.h"
#include "support/temp_dir.h"
#include "support/tiny_model.h"

namespace thinbit::test {
namespace {

constexpr double kTolerance = 0.06;
constexpr std::size_t kLength = 512;
constexpr std::size_t kCompared = 4;  // positions, at the end of the text
constexpr std::size_t kBeforeCompared = kLength - kCompared;
constexpr std::size_t kPagesEach = kLength / kPageTokens;
constexpr std::size_t kMostOthers = 19;
constexpr std::size_t kSequences = kMostOthers + 5;

using LogitRows = std::vector<std::vector<float>>;

/// Each way of computing the text gets a sequence of its own, and so an empty cache.
class Batching : public BackendTest {
 protected:
  void check(const TinyModel& tiny) {
    start(tiny);
    const std::size_t first = new_sequence();
    const LogitRows whole = prefill(first, 0, kLength);
    EXPECT_EQ(prefill(first, 0, kLength), whole) << "the same call twice";

    const std::size_t split = new_sequence();
    prefill(split, 0, kBeforeCompared);
    expect_close(prefill(split, kBeforeCompared, kLength), whole, "split");
    expect_close(decode(new_sequence(), 0, 0), whole, "token by token");

    for (const std::size_t others : {std::size_t{7}, kMostOthers}) {
      const std::size_t sequence = new_sequence();
      reuse_pages(sequence, first, kPagesEach - 1);
      const std::size_t joining = kLength - (2 * kCompared);
      prefill(sequence, kLength - kPageTokens, joining);
      const LogitRows among_others = decode(sequence, joining, others);
      expect_close(among_others, whole,
                   "from a warm cache among " + std::to_string(others) + " others");
      EXPECT_EQ(decode(sequence, joining, others), among_others) << "the same steps twice";
    }
  }

 private:
  void start(const TinyModel& tiny) {
    const TempDir folder;
    tiny.gguf().write(folder / "tiny.gguf");
    const Model model = ModelFile(folder / "tiny.gguf").model();
    logits_ = model.logits;
    vocabulary_ = model.vocabulary;
    backend_ = make_backend(model, {.sequences = kSequences,
                                    .context = kLength,
                                    .pages = kSequences * kPagesEach,
                                    .rows = kLength,
                                    .outputs = kMostOthers + 1});
    for (std::size_t i = 0; i < kLength; ++i)
      text_.push_back(static_cast<TokenId>((i * 37 + 5) % vocabulary_));
    for (std::size_t sequence = 0; sequence < kSequences; ++sequence) {
      reuse_pages(sequence, sequence, kPagesEach);
      backend_->set_tokens(sequence, 0,
                           std::span(text_).subspan(sequence < kMostOthers ? sequence : 0));
    }
  }

  /// The sequences below kMostOthers are the others.
  std::size_t new_sequence() { return next_sequence_++; }

  void reuse_pages(std::size_t sequence, std::size_t owner, std::size_t count) {
    std::vector<std::int32_t> pages(count);
    std::iota(pages.begin(), pages.end(), static_cast<std::int32_t>(owner * kPagesEach));
    backend_->set_pages(sequence, 0, pages);
  }

  static Row row(std::size_t sequence, std::size_t position) {
    return {static_cast<std::int32_t>(sequence), static_cast<std::int32_t>(position)};
  }

  std::vector<float> read_logits(std::size_t output) {
    std::vector<float> logits(vocabulary_);
    backend_->read(logits_, output, logits);
    return logits;
  }

  LogitRows prefill(std::size_t sequence, std::size_t begin, std::size_t end) {
    std::vector<Row> rows;
    for (std::size_t position = begin; position < end; ++position)
      rows.push_back(row(sequence, position));
    backend_->submit({.rows = rows, .outputs = kCompared});
    backend_->collect();
    LogitRows logits;
    while (logits.size() < kCompared) logits.push_back(read_logits(logits.size()));
    return logits;
  }

  /// From `begin` to the end, in the midst of `others` sequences that start from nothing. Every row
  /// samples, as in real decoding, and the text's own token then replaces the sampled one.
  LogitRows decode(std::size_t sequence, std::size_t begin, std::size_t others) {
    LogitRows logits;
    for (std::size_t position = begin; position < kLength; ++position) {
      std::vector<Row> rows;
      rows.reserve(others + 1);
      for (std::size_t other = 0; other < others; ++other) {
        rows.push_back(row(other, position - begin));
      }
      rows.insert(rows.begin() + static_cast<std::ptrdiff_t>(others / 2), row(sequence, position));
      backend_->set_tokens(sequence, position, {&text_[position], 1});
      backend_->submit({.rows = rows, .outputs = rows.size(), .sample = true});
      backend_->collect();
      if (position >= kBeforeCompared) logits.push_back(read_logits(others / 2));
    }
    return logits;
  }

  static void expect_close(const LogitRows& actual, const LogitRows& expected,
                           const std::string& way) {
    for (std::size_t position = 0; position < kCompared; ++position) {
      double error = 0;
      double size = 0;
      for (std::size_t i = 0; i < expected[position].size(); ++i) {
        error += std::pow(actual[position][i] - expected[position][i], 2);
        size += std::pow(expected[position][i], 2);
      }
      EXPECT_LE(std::sqrt(error / size), kTolerance)
          << way << ", at " << kBeforeCompared + position;
    }
  }

  std::unique_ptr<Backend> backend_;
  BufferId logits_ = 0;
  std::size_t vocabulary_ = 0;
  std::vector<TokenId> text_;
  std::size_t next_sequence_ = kMostOthers;
};

THINBIT_TEST_ON_EVERY_BACKEND(Batching);

TEST_P(Batching, LargeTextInATernaryModel) { check({.type = "q2_0"}); }

TEST_P(Batching, LargeTextInAKQuantModel) { check({.architecture = "llama", .type = "q4_k"}); }

TEST_P(Batching, LargeTextInQwen3WithExperts) {
  check({.architecture = "qwen3moe", .type = "q4_k"});
}

TEST_P(Batching, LargeTextInGraniteWithExperts) {
  check({.architecture = "granitemoe", .type = "q4_0", .expert_size = 96});
}

TEST_P(Batching, LargeTextInAFloatModel) {
  check({.architecture = "qwen2",
         .type = "bf16",
         .layers = 1,
         .heads = 2,
         .kv_heads = 1,
         .head_size = 128});
}

}  // namespace
}  // namespace thinbit::test
