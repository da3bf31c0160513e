#pragma once

// Random models, and buffers with guards around what a step may touch.

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "backend/reference.h"

namespace thinbit::test {

/// A generator that gives the same numbers with every standard library.
class Random {
 public:
  std::uint64_t next();
  std::size_t below(std::size_t limit) { return next() % limit; }
  /// Bell-shaped around `mean`.
  Floats normal(std::size_t count, float deviation = 1, float mean = 0);
  /// Values that int8 blocks of both 16 and 32 hold exactly, which leaves a product next to no
  /// tolerance.
  Floats exact_in_int8(std::size_t count);

  template <class T>
  void shuffle(std::vector<T>& items) {
    for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
  }

 private:
  std::uint64_t state_ = 1;
};

/// Builds a Model, and owns its weights. Buffer 0 holds the logits.
class ModelBuilder {
 public:
  explicit ModelBuilder(std::size_t vocabulary = 1);

  /// A buffer of `width` values and room for guards after them.
  BufferId buffer(std::size_t width);
  Matrix matrix(const TensorType& type, std::size_t rows, std::size_t columns);
  Matrix matrix(const TensorType& type, std::size_t rows, std::vector<std::byte> bytes);
  RmsNorm norm(std::size_t width);
  Rotation rotation(std::size_t block, std::size_t width);

  Model model;
  Random random;

 private:
  std::vector<std::vector<std::byte>> weights_;
};

std::size_t output_width(const Projection& step);
std::string describe(const Projection& step);
std::string describe(const Attention& step);
std::string describe(const GatedDeltaNet& step);
std::string describe(const Experts& step);
/// Rows as sequence:position, with runs as ranges.
std::string describe(const std::vector<Row>& rows);

/// Frequencies for a base of 10,000.
Rope make_rope(std::size_t rotated_dimensions, Rope::Pairing pairing);

/// Positions `first` to `first + count - 1` of one sequence.
std::vector<Row> consecutive_rows(std::size_t count, std::size_t sequence = 0,
                                  std::size_t first = 0);

/// The next `count` tokens of a sequence.
struct SequenceRun {
  std::size_t sequence;
  std::size_t count;
};

/// The rows of each run in turn. `lengths` says where each sequence stands, and is moved on.
std::vector<Row> next_rows(const std::vector<SequenceRun>& runs, std::vector<std::size_t>& lengths);

/// Gives each sequence its own run of pages, as many as the capacity has for it.
void map_pages_in_order(Backend& backend, const Capacity& capacity);

/// Submits and collects.
std::vector<TokenId> run(Backend& backend, const Batch& batch);

Floats read_row(Backend& backend, BufferId buffer, std::size_t row, std::size_t width);

/// Rows `first` on of a buffer from ModelBuilder::buffer.
struct Region {
  BufferId buffer = 0;
  std::size_t first = 0;
  std::size_t buffer_rows = Capacity{}.rows;
  std::size_t padding = 0;  ///< rows after the region that the back end may overwrite
};

/// Writes `rows`, and guards after each and in the rows around them. Guards are NaNs of one bit
/// pattern: reading one spoils a result, and writing over one shows.
void write_guarded(Backend& backend, Region region, std::span<const Floats> rows);

/// Guards where `rows` rows of `width` values are about to be written, and around them.
void poison(Backend& backend, Region region, std::size_t rows, std::size_t width);

/// Whether the region holds `rows`, and the guards around it are whole.
testing::AssertionResult holds_guarded(Backend& backend, Region region,
                                       std::span<const Estimates> rows);

testing::AssertionResult matches(std::span<const float> got, std::span<const Estimate> want);

}  // namespace thinbit::test
