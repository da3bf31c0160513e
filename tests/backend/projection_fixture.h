#pragma once

#include <array>
#include <functional>
#include <map>

#include "backend/harness.h"
#include "support/backends.h"

namespace thinbit::test {

inline constexpr std::array kEpilogues{Epilogue::kStore, Epilogue::kAdd, Epilogue::kGated};

/// One type for each layout: those that share one differ only in their readers.
std::vector<const TensorType*> type_per_layout();

struct Form {
  Epilogue epilogue = Epilogue::kStore;
  bool norm = false;
  bool bias = false;
  std::size_t block = 0;      ///< a rotation's block, or 0 for none
  std::size_t unrotated = 0;  ///< trailing matrices that take the plain input all the same
  Activation activation = Activation::kSilu;
  bool precise = false;
};

/// Runs many unrelated projections as the steps of one model, since back ends are slow to create.
class ProjectionFixture : public BackendTest {
 protected:
  using MakeInput = std::function<Floats(std::size_t columns)>;

  Matrix matrix(std::string_view type, std::size_t rows, std::size_t columns);
  void add(std::vector<Matrix> matrices, Form form = {});
  void add(const TensorType& type, std::size_t rows, std::size_t columns, Form form = {});
  void add_to_head(const Matrix& matrix, Form form = {});
  /// Adds the head step that writes the logits.
  void add_logits(const Matrix& matrix, Form form = {});

  /// Runs one batch, and compares every step's output with the reference.
  void check_batch(std::size_t rows, std::size_t outputs, const MakeInput& make_input);
  /// A batch without outputs for each count, until one fails.
  void check(std::initializer_list<std::size_t> row_counts, const MakeInput& make_input);

  ModelBuilder builder_;
  std::size_t max_rows_ = Capacity{}.rows;
  std::size_t max_outputs_ = 8;
  bool base3_ = false;
  MakeInput exact_ = [this](std::size_t columns) { return builder_.random.exact_in_int8(columns); };
  MakeInput normal_ = [this](std::size_t columns) { return builder_.random.normal(columns); };

 private:
  /// Each row of a large batch is a random one of a few inputs. That keeps the reference cheap,
  /// while every row is checked, and a result in the wrong row still shows.
  struct Inputs {
    std::vector<Floats> distinct;
    std::vector<std::size_t> choices;  // for each row
  };

  /// Steps of one width share their input.
  using InputBuffers = std::map<std::size_t, BufferId>;

  Projection projection(std::vector<Matrix> matrices, Form form, InputBuffers& inputs);
  /// Made at first use, when all the steps have been added.
  Backend& backend();
  Inputs write_inputs(Region region, std::size_t rows, std::size_t columns,
                      const MakeInput& make_input);
  /// Fills the region with what the step adds to, or else with poison. Returns the former.
  std::vector<Floats> prepare_output(const Projection& step, Region region, const Inputs& inputs);

  InputBuffers body_inputs_;
  InputBuffers head_inputs_;
  std::unique_ptr<Backend> backend_;
};

}  // namespace thinbit::test
