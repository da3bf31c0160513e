#include <array>
#include <limits>

#include "backend/attention_fixture.h"
#include "support/expect_error.h"

namespace thinbit::test {
namespace {

using enum Rope::Pairing;

constexpr std::array kShapes{
    Shape{32, 2, 16, 32},
    Shape{64, 3, 3, 64, kAdjacent},
    Shape{64, 2, 7, 16, kHalves, false, false, 1.14F},
    Shape{80, 2, 1, 20, kAdjacent, true, false},
    Shape{100, 1, 3, 100, kHalves, false, true},
    Shape{128, 2, 4, 128, kHalves, true, true, 1.14F},
    Shape{256, 1, 4, 64, kHalves, true, true},
    Shape{2, 1, 1, 0},
    Shape{64, 2, 4, 64, kHalves, false, false, 1, false, 1.0F / 64},
    Shape{96, 1, 3, 96, kAdjacent, true, true, 1, true, 0.3F},
};

class Attending : public AttentionFixture {};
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
  check(consecutive_rows(64, 0, 61));
}

TEST_P(Attending, SequencesShareAPageAndPartWaysInACopyOfTheNext) {
  for (const KvTypes types : {KvTypes{}, KvTypes{KvType::kQ8, KvType::kQ4}}) {
    start(std::span(kShapes).subspan(3, 4),
          {.sequences = 2, .context = 128, .pages = 4, .kv_types = types});
    set_pages(0, {2, 0});
    fill(0, 127);
    copy_page(0, 3);
    set_pages(1, {2, 3});
    check({{1, 127}});
    check({{1, 70}});
    check({{1, 71}, {0, 127}});
  }
  EXPECT_ERROR(copy_page(1, 4), "page 4");
  EXPECT_ERROR(copy_page(1, 1), "onto itself");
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
      const std::size_t sequence = random_.below(lengths.size());
      row = {static_cast<std::int32_t>(sequence), lengths[sequence]++};
    }
    random_.shuffle(rows);
    check(rows);
  }
}

TEST_P(Attending, WhatAPageHeldBeforeDoesNotMatter) {
  start(kShapes, {.sequences = 2, .context = 64, .pages = 1});
  const auto finite = make_input_;
  make_input_ = [](const Attention& step, const Row&) { return Floats(step.input_width(), 1e30F); };
  set_pages(0, {0});
  fill(0, 24);
  make_input_ = finite;
  set_pages(1, {0});
  check(consecutive_rows(1, 1));
  check(consecutive_rows(8, 1, 1));
  check(consecutive_rows(11, 1, 9));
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
  check(consecutive_rows(9, 0, 8));
}

TEST_P(Attending, ScoresFarBeyondTheRangeOfExpStayFinite) {
  start(std::array{Shape{64, 1, 4, 64}}, {.sequences = 1, .context = 192, .pages = 3});
  make_input_ = [&](const Attention& step, const Row&) {
    return random_.normal(step.input_width(), 8);
  };
  set_pages(0, {2, 0, 1});
  fill(0, 140);
  check(consecutive_rows(8, 0, 140));
  check(consecutive_rows(33, 0, 148));
}

TEST_P(Attending, LargeContextCountsEveryPositionOnce) {
  start(std::array{Shape{64, 1, 2, 64}}, {.sequences = 1, .context = 1152, .pages = 18});
  check_positions_count_once(1100);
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
      page = static_cast<std::int32_t>(random_.below(kFilledPages - 1));
    }
    pages.push_back(kFilledPages);
    set_pages(1, pages);
    check(consecutive_rows(1, 1, full_pages * kPageTokens));
    std::vector<Row> rows = consecutive_rows(2, 1, (full_pages * kPageTokens) + 1);
    rows.push_back({0, 9});  // a short sequence beside the long one
    check(rows);
    if (full_pages < 71) check(consecutive_rows(17, 1, (full_pages * kPageTokens) + 3));
  }
}

TEST_P(Attending, LargeCacheIsAddressedPastTwoToThe31BytesAndElements) {
  constexpr Shape kShape{128, 2, 2, 128};
  constexpr std::size_t kPageElements = 2 * kPageTokens * kShape.kv_heads * kShape.head_size;
  constexpr std::int32_t kPagesIn2To31Elements = (std::size_t{1} << 31) / kPageElements;
  constexpr std::size_t kPages = kPagesIn2To31Elements + 2;
  if (is_cuda(GetParam()) &&
      cuda::free_bytes(usable_card()) < kPages * kPageElements * sizeof(Half) * 9 / 8) {
    GTEST_SKIP() << "needs 4.5 GiB of free GPU memory";
  }
  start(std::array{kShape}, {.sequences = 1, .context = 320, .pages = kPages});
  // Offsets that wrapped at 32 bits would land on pages 0 and 1.
  set_pages(0, {0, kPagesIn2To31Elements / 2, kPagesIn2To31Elements, 1, kPages - 1});
  fill(0, 280);
  check(consecutive_rows(31, 0, 280));
  check(consecutive_rows(8, 0, 311));
  check(consecutive_rows(1, 0, 319));
}

}  // namespace
}  // namespace thinbit::test
