#include <algorithm>
#include <array>
#include <functional>
#include <limits>
#include <numeric>

#include "backend/harness.h"
#include "support/backends.h"

namespace thinbit::test {
namespace {

using Pages = std::vector<std::int32_t>;
using enum Rope::Pairing;

struct Shape {
  std::size_t head_size;
  std::size_t kv_heads;
  std::size_t group;
  std::size_t rotated;
  Rope::Pairing pairing = kHalves;
  bool query_norm = false;
  bool key_norm = false;
  float magnitude = 1;
};

constexpr std::array kShapes{
    Shape{32, 2, 16, 32},
    Shape{64, 3, 3, 64, kAdjacent},
    Shape{64, 2, 7, 16, kHalves, false, false, 1.14F},
    Shape{80, 2, 1, 20, kAdjacent, true, false},
    Shape{100, 1, 3, 100, kHalves, false, true},
    Shape{128, 2, 4, 128, kHalves, true, true, 1.14F},
    Shape{256, 1, 4, 64, kHalves, true, true},
    Shape{2, 1, 1, 0},
};

/// Runs attention steps of several shapes in one model, beside their references.
class Attending : public BackendTest {
 protected:
  void start(std::span<const Shape> shapes, const Capacity& capacity) {
    for (const Shape& shape : shapes) {
      Attention step{.heads = shape.kv_heads * shape.group,
                     .kv_heads = shape.kv_heads,
                     .head_size = shape.head_size,
                     .rope = make_rope(shape.rotated, shape.pairing)};
      step.rope.magnitude = shape.magnitude;
      if (shape.query_norm) step.query_norm = builder_.norm(shape.head_size);
      if (shape.key_norm) step.key_norm = builder_.norm(shape.head_size);
      step.input = builder_.buffer(input_width(step));
      step.output = builder_.buffer(step.heads * step.head_size);
      builder_.model.body.emplace_back(step);
      layers_.push_back({step, ReferenceAttention(step)});
    }
    backend_ = make_backend(builder_.model, capacity);
    tables_.resize(capacity.sequences);
  }

  void set_pages(std::size_t sequence, Pages pages) {
    backend_->set_pages(sequence, 0, pages);
    tables_[sequence] = std::move(pages);
  }

  /// Runs one batch, and compares its results with the reference.
  void check(const std::vector<Row>& rows) {
    if (HasFailure()) return;  // one wrong cache entry spoils all that follows
    for (Layer& layer : layers_) {
      poison(*backend_, {layer.step.output}, rows.size(), layer.step.heads * layer.step.head_size);
    }
    feed(rows);
    std::string batch;
    for (const Row& row : rows) {
      batch += " " + std::to_string(row.sequence) + ":" + std::to_string(row.position);
    }
    for (const Layer& layer : layers_) {
      std::vector<Estimates> want(rows.size());
      for (std::size_t i = 0; i < rows.size(); ++i) {
        want[i] = layer.reference.attend(table(rows[i]), position(rows[i]), layer.inputs[i]);
      }
      EXPECT_TRUE(holds_guarded(*backend_, {layer.step.output}, want))
          << describe(layer.step) << "; batch of sequence:position" << batch;
    }
  }

  /// Caches the first `count` positions of a sequence without looking at the results.
  void fill(std::size_t sequence, std::size_t count) {
    for (std::size_t first = 0; first < count; first += Capacity{}.rows) {
      feed(consecutive_rows(std::min(Capacity{}.rows, count - first), sequence, first));
    }
  }

  ModelBuilder builder_;
  std::unique_ptr<Backend> backend_;
  std::function<Floats(const Attention&, const Row&)> make_input_ = [this](const Attention& step,
                                                                           const Row&) {
    return builder_.random.normal(input_width(step), 1.5F);
  };

 private:
  struct Layer {
    Attention step;
    ReferenceAttention reference;
    std::vector<Floats> inputs;  // of the last batch
  };

  static std::size_t position(const Row& row) { return static_cast<std::size_t>(row.position); }
  [[nodiscard]] const Pages& table(const Row& row) const {
    return tables_[static_cast<std::size_t>(row.sequence)];
  }

  void feed(const std::vector<Row>& rows) {
    for (Layer& layer : layers_) {
      layer.inputs.clear();
      for (const Row& row : rows) {
        layer.inputs.push_back(make_input_(layer.step, row));
        layer.reference.store(table(row), position(row), layer.inputs.back());
      }
      write_guarded(*backend_, {layer.step.input}, layer.inputs);
    }
    run(*backend_, {.rows = rows});
  }

  std::vector<Layer> layers_;
  std::vector<Pages> tables_;
};

THINBIT_TEST_ON_EVERY_BACKEND(Attending);

TEST_P(Attending, APromptThenDecodingAcrossAPageBoundary) {
  start(kShapes, {.sequences = 1, .context = 70, .pages = 4});
  set_pages(0, {3, 1});
  std::size_t position = 0;
  for (const std::size_t rows : {1, 2, 3, 8, 8, 5, 8, 8, 8, 8, 3, 1, 1, 1, 1, 4}) {
    check(consecutive_rows(rows, 0, position));
    position += rows;
  }
}

TEST_P(Attending, AFullBatchStraddlesAPageBoundary) {
  start(kShapes, {.sequences = 1, .context = 128, .pages = 2});
  set_pages(0, {1, 0});
  fill(0, 61);
  check(consecutive_rows(Capacity{}.rows, 0, 61));
}

TEST_P(Attending, SequencesShareABatchInAnyOrder) {
  start(std::span(kShapes).subspan(1, 5), {.sequences = 3, .context = 192, .pages = 7});
  set_pages(0, {5, 0});
  set_pages(1, {2});
  set_pages(2, {6, 1, 3});
  std::array<std::int32_t, 3> lengths{60, 0, 125};
  fill(0, 60);
  fill(2, 125);
  for (const std::size_t count : {8, 3, 8, 5, 8, 2}) {
    std::vector<Row> rows(count);
    for (Row& row : rows) {
      const std::size_t sequence = builder_.random.below(lengths.size());
      row = {static_cast<std::int32_t>(sequence), lengths[sequence]++};
    }
    builder_.random.shuffle(rows);
    check(rows);
  }
}

TEST_P(Attending, WhatAPageHeldBeforeDoesNotMatter) {
  start(kShapes, {.sequences = 2, .context = 64, .pages = 1});
  const auto finite = make_input_;
  make_input_ = [](const Attention& step, const Row&) { return Floats(input_width(step), 1e30F); };
  set_pages(0, {0});
  fill(0, 24);
  make_input_ = finite;
  set_pages(1, {0});
  check(consecutive_rows(1, 1));
  check(consecutive_rows(8, 1, 1));
}

TEST_P(Attending, ANanKeyOrValueReachesLaterRows) {
  start(std::array{Shape{64, 2, 2, 64}}, {.sequences = 1, .context = 64, .pages = 1});
  set_pages(0, {0});
  fill(0, 5);
  const auto finite = make_input_;
  make_input_ = [&](const Attention& step, const Row& row) {
    Floats input = finite(step, row);
    input[step.heads * step.head_size] = std::numeric_limits<float>::quiet_NaN();  // the first key
    input.back() = std::numeric_limits<float>::quiet_NaN();                        // the last value
    return input;
  };
  check(consecutive_rows(1, 0, 5));
  make_input_ = finite;
  check(consecutive_rows(2, 0, 6));
}

TEST_P(Attending, ScoresFarBeyondTheRangeOfExpStayFinite) {
  start(std::array{Shape{64, 1, 4, 64}}, {.sequences = 1, .context = 192, .pages = 3});
  make_input_ = [&](const Attention& step, const Row&) {
    return builder_.random.normal(input_width(step), 8);
  };
  set_pages(0, {2, 0, 1});
  fill(0, 140);
  check(consecutive_rows(8, 0, 140));
}

// With zero queries all positions weigh the same, and each marks one dimension of the output: one
// that is dropped or counted twice shows, however long the context.
TEST_P(Attending, LargeContextCountsEveryPositionOnce) {
  constexpr std::size_t kLength = 1100;
  start(std::array{Shape{64, 1, 2, 64}}, {.sequences = 1, .context = 1152, .pages = 18});
  make_input_ = [](const Attention& step, const Row& row) {
    Floats input(input_width(step));
    input[input.size() - 1 - (static_cast<std::size_t>(row.position) % 61)] = 1;
    return input;
  };
  Pages pages(18);
  std::iota(pages.begin(), pages.end(), 0);
  builder_.random.shuffle(pages);
  set_pages(0, pages);
  fill(0, kLength);
  check(consecutive_rows(1, 0, kLength));
  check(consecutive_rows(8, 0, kLength + 1));
}

// A long context is put together from a few pages, since filling a real one takes quadratic time.
TEST_P(Attending, LargeContextsOfEveryShape) {
  constexpr std::int32_t kFilledPages = 4;
  start(kShapes, {.sequences = 2, .context = 4608, .pages = kFilledPages + 1});
  for (std::int32_t page = 0; page < kFilledPages; ++page) {
    set_pages(0, {page});
    fill(0, kPageTokens);
  }
  for (const std::size_t full_pages : {4, 17, 71}) {
    Pages pages(full_pages);
    for (std::int32_t& page : pages) {
      page = static_cast<std::int32_t>(builder_.random.below(kFilledPages - 1));
    }
    pages.push_back(kFilledPages);
    set_pages(1, pages);
    check(consecutive_rows(1, 1, full_pages * kPageTokens));
    std::vector<Row> rows = consecutive_rows(2, 1, (full_pages * kPageTokens) + 1);
    rows.push_back({0, 9});  // a short sequence beside the long one
    check(rows);
  }
}

TEST_P(Attending, LargeCacheIsAddressedPastTwoToThe31BytesAndElements) {
  constexpr Shape kShape{128, 2, 2, 128};
  constexpr std::size_t kPageElements = 2 * kPageTokens * kShape.kv_heads * kShape.head_size;
  constexpr std::int32_t kPagesIn2To31Elements = (std::size_t{1} << 31) / kPageElements;
  constexpr std::size_t kPages = kPagesIn2To31Elements + 2;
  if (GetParam() == BackendKind::kCuda &&
      cuda::free_bytes(usable_card()) < kPages * kPageElements * sizeof(Half) * 9 / 8) {
    GTEST_SKIP() << "needs 4.5 GiB of free GPU memory";
  }
  start(std::array{kShape}, {.sequences = 1, .context = 320, .pages = kPages});
  // Offsets that wrapped at 32 bits would land on pages 0 and 1.
  set_pages(0, {0, kPagesIn2To31Elements / 2, kPagesIn2To31Elements, 1, kPages - 1});
  fill(0, 311);
  check(consecutive_rows(8, 0, 311));
  check(consecutive_rows(1, 0, 319));
}

}  // namespace
}  // namespace thinbit::test
