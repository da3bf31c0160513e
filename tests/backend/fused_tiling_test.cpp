// In a small batch on a GPU, steps tile their output for the next projection.

#include "backend/harness.h"
#include "support/backends.h"

namespace thinbit::test {
namespace {

constexpr std::size_t kWidth = 512;
constexpr std::size_t kMostRows = 33;
const Capacity kCapacity{
    .sequences = kMostRows, .context = 64, .pages = kMostRows, .rows = 64, .outputs = kMostRows};

/// Attention and then projections with each epilogue, of which the last has two layouts. A norm and
/// a router stand between two of them.
struct FusedLayer {
  FusedLayer(std::string_view type, std::size_t head_size) {
    // Where the type allows, the last tile is partly filled.
    const std::size_t intermediate =
        768 + std::max<std::size_t>(32, tensor_type(type).block_weights);
    const auto matrix = [&](std::string_view of, std::size_t rows, std::size_t columns) {
      return builder.matrix(tensor_type(of), rows, columns);
    };
    const auto project = [&](const Projection& step) {
      builder.model.body.emplace_back(step);
      projections.push_back(step);
      return step.output;
    };
    attention = {.input = builder.buffer(kWidth + (2 * head_size)),
                 .heads = kWidth / head_size,
                 .kv_heads = 1,
                 .head_size = head_size,
                 .rope = make_rope(head_size, Rope::Pairing::kHalves),
                 .output = builder.buffer(kWidth)};
    attention.cache = builder.model.add_cache(attention.needed_cache());
    builder.model.body.emplace_back(attention);
    residual = project({.input = attention.output,
                        .matrices = {matrix(type, kWidth, kWidth)},
                        .bias = builder.random.normal(kWidth),
                        .epilogue = Epilogue::kAdd,
                        .output = builder.buffer(kWidth)});
    const BufferId gated = project(
        {.input = residual,
         .norm = builder.norm(kWidth),
         .matrices = {matrix(type, intermediate, kWidth), matrix(type, intermediate, kWidth)},
         .bias = builder.random.normal(2 * intermediate),
         .epilogue = Epilogue::kGated,
         .output = builder.buffer(intermediate)});
    const BufferId down = project({.input = gated,
                                   .matrices = {matrix(type, kWidth, intermediate)},
                                   .output = builder.buffer(kWidth)});
    const BufferId again = project({.input = down,
                                    .norm = builder.norm(kWidth),
                                    .matrices = {matrix(type, kWidth, kWidth)},
                                    .output = builder.buffer(kWidth)});
    combine = {.input = again,
               .size = kWidth,
               .norm = builder.norm(kWidth),
               .times = 0.5F,
               .add = residual,
               .scale = 3,
               .output = builder.buffer(kWidth)};
    builder.model.body.emplace_back(combine);
    project({.input = combine.output,
             .matrices = {matrix("f32", 16, kWidth)},
             .precise = true,
             .output = builder.buffer(16)});
    const BufferId routed = project({.input = combine.output,
                                     .norm = builder.norm(kWidth),
                                     .matrices = {matrix(type, kWidth, kWidth)},
                                     .output = builder.buffer(kWidth)});
    project({.input = routed,
             .norm = builder.norm(kWidth),
             .matrices = {matrix(type, 64, kWidth), matrix("q6_k", 32, kWidth)},
             .output = builder.buffer(96)});
  }

  ModelBuilder builder;
  Attention attention;
  Combine combine;
  std::vector<Projection> projections;
  BufferId residual = 0;
};

using FusedTiling = BackendTest;
THINBIT_TEST_ON_EVERY_BACKEND(FusedTiling);

TEST_P(FusedTiling, EachStepMatchesTheReferenceOnTheOutputBeforeIt) {
  for (const auto& [type, head_size] : {std::pair<std::string_view, std::size_t>{"q2_0", 128},
                                        {"q4_0", 256},
                                        {"q4_k", 64},
                                        {"q6_k", 512},
                                        {"bf16", 128}}) {
    FusedLayer layer(type, head_size);
    const auto backend = make_backend(layer.builder.model, kCapacity);
    map_pages_in_order(*backend, kCapacity);
    for (const std::size_t count : {2, 5, 8, 9, 16, 17, 32, 33}) {
      std::vector<Row> rows;
      std::vector<Floats> residuals;
      for (std::size_t row = 0; row < count; ++row) {
        rows.push_back({static_cast<std::int32_t>(row), 0});
        residuals.push_back(layer.builder.random.normal(kWidth));
        backend->write(layer.residual, row, residuals.back());
        backend->write(layer.attention.input, row,
                       layer.builder.random.normal(kWidth + (2 * head_size)));
      }
      run(*backend, {.rows = rows});
      for (std::size_t row = 0; row < count; ++row) {
        const auto read = [&](BufferId buffer) { return read_row(*backend, buffer, row, kWidth); };
        ASSERT_TRUE(matches(
            read(layer.combine.output),
            reference_combine(layer.combine, read(layer.combine.input), read(layer.residual))))
            << type << ", row " << row << " of " << count;
      }
      for (const Projection& step : layer.projections) {
        std::vector<Floats> inputs(count);
        for (std::size_t row = 0; row < count; ++row)
          inputs[row] = read_row(*backend, step.input, row, step.matrices.front().columns);
        const auto want = reference_projection(step, inputs, residuals, count);
        for (std::size_t row = 0; row < count; ++row) {
          ASSERT_TRUE(matches(read_row(*backend, step.output, row, output_width(step)), want[row]))
              << describe(step) << ", row " << row << " of " << count;
        }
      }
    }
  }
}

}  // namespace
}  // namespace thinbit::test
