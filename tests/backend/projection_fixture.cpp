#include "backend/projection_fixture.h"

#include <algorithm>

namespace thinbit::test {
namespace {

constexpr std::size_t kDistinctInputs = 9;

template <class T>
std::vector<T> chosen(const std::vector<T>& items, const std::vector<std::size_t>& choices) {
  std::vector<T> result;
  result.reserve(choices.size());
  for (const std::size_t choice : choices) result.push_back(items[choice]);
  return result;
}

}  // namespace

std::vector<const TensorType*> type_per_layout() {
  std::vector<const TensorType*> types;
  for (const TensorType* type : tensor_types()) {
    if (std::ranges::count(types, type->layout, &TensorType::layout) == 0) types.push_back(type);
  }
  return types;
}

Matrix ProjectionFixture::matrix(std::string_view type, std::size_t rows, std::size_t columns) {
  return builder_.matrix(tensor_type(type), rows, columns);
}

Projection ProjectionFixture::projection(std::vector<Matrix> matrices, Form form,
                                         InputBuffers& inputs) {
  Projection step{.label = "test",
                  .matrices = std::move(matrices),
                  .epilogue = form.epilogue,
                  .activation = form.activation,
                  .precise = form.precise};
  const std::size_t columns = step.matrices.front().columns;
  if (!inputs.contains(columns)) inputs[columns] = builder_.buffer(columns);
  step.input = inputs[columns];
  step.output = builder_.buffer(output_width(step));
  if (form.norm) step.norm = builder_.norm(columns);
  if (form.block != 0) {
    step.rotation = builder_.rotation(form.block, columns);
    step.rotated_matrices = step.matrices.size() - form.unrotated;
  }
  if (form.bias) {
    const std::size_t halves = form.epilogue == Epilogue::kGated ? 2 : 1;
    step.bias = builder_.random.normal(halves * output_width(step));
  }
  return step;
}

void ProjectionFixture::add(std::vector<Matrix> matrices, Form form) {
  builder_.model.body.emplace_back(projection(std::move(matrices), form, body_inputs_));
}

void ProjectionFixture::add(const TensorType& type, std::size_t rows, std::size_t columns,
                            Form form) {
  std::vector matrices{builder_.matrix(type, rows, columns)};
  if (form.epilogue == Epilogue::kGated) matrices.push_back(builder_.matrix(type, rows, columns));
  add(std::move(matrices), form);
}

void ProjectionFixture::add_to_head(const Matrix& matrix, Form form) {
  builder_.model.head.emplace_back(projection({matrix}, form, head_inputs_));
}

void ProjectionFixture::add_logits(const Matrix& matrix, Form form) {
  add_to_head(matrix, form);
  builder_.model.logits = std::get<Projection>(builder_.model.head.back()).output;
  builder_.model.vocabulary = matrix.rows;
}

Backend& ProjectionFixture::backend() {
  if (!backend_) {
    const Capacity capacity{.context = max_rows_,
                            .pages = ceil_div(max_rows_, kPageTokens),
                            .rows = max_rows_,
                            .outputs = max_outputs_,
                            .base3 = base3_};
    backend_ = make_backend(builder_.model, capacity);
    map_pages_in_order(*backend_, capacity);
  }
  return *backend_;
}

ProjectionFixture::Inputs ProjectionFixture::write_inputs(Region region, std::size_t rows,
                                                          std::size_t columns,
                                                          const MakeInput& make_input) {
  Inputs inputs;
  for (std::size_t row = 0; row < rows; ++row) {
    if (row < kDistinctInputs) inputs.distinct.push_back(make_input(columns));
    inputs.choices.push_back(row < kDistinctInputs ? row : builder_.random.below(kDistinctInputs));
  }
  write_guarded(backend(), region, chosen(inputs.distinct, inputs.choices));
  return inputs;
}

std::vector<Floats> ProjectionFixture::prepare_output(const Projection& step, Region region,
                                                      const Inputs& inputs) {
  std::vector<Floats> previous(inputs.distinct.size());
  if (step.epilogue == Epilogue::kAdd) {
    for (Floats& row : previous) row = builder_.random.normal(output_width(step));
    write_guarded(backend(), region, chosen(previous, inputs.choices));
  } else {
    poison(backend(), region, inputs.choices.size(), output_width(step));
  }
  return previous;
}

void ProjectionFixture::check_batch(std::size_t rows, std::size_t outputs,
                                    const MakeInput& make_input) {
  struct Check {
    const Projection* step;
    Region output;
    std::vector<Estimates> want;  // for each distinct input
  };
  std::vector<Check> checks;
  std::map<BufferId, Inputs> fed;
  const auto feed = [&](const Projection& step, std::size_t first) {
    if (!fed.contains(step.input)) {
      fed[step.input] = write_inputs({step.input, first, max_rows_}, rows - first,
                                     step.matrices.front().columns, make_input);
    }
    const Inputs& inputs = fed[step.input];
    const Region output = step.output == builder_.model.logits
                              ? Region{step.output, 0, max_outputs_}
                              : Region{step.output, first, max_rows_};
    const std::vector<Floats> previous = prepare_output(step, output, inputs);
    checks.push_back({&step, output, reference_projection(step, inputs.distinct, previous, rows)});
  };
  for (const Step& step : builder_.model.body) feed(std::get<Projection>(step), 0);
  for (const Step& step : builder_.model.head) feed(std::get<Projection>(step), rows - outputs);

  run(backend(), {.rows = consecutive_rows(rows), .outputs = outputs});
  for (const Check& check : checks) {
    EXPECT_TRUE(
        holds_guarded(backend(), check.output, chosen(check.want, fed[check.step->input].choices)))
        << describe(*check.step) << "; batch of " << rows << " with " << outputs << " outputs";
  }
}

void ProjectionFixture::check(std::initializer_list<std::size_t> row_counts,
                              const MakeInput& make_input) {
  for (const std::size_t rows : row_counts) {
    if (!HasFailure()) check_batch(rows, 0, make_input);
  }
}

}  // namespace thinbit::test
