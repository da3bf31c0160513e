#include "backend/harness.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "formats/quantize/random_weights.h"

namespace thinbit::test {
namespace {

constexpr std::size_t kGuardValues = 36;
constexpr std::size_t kGuardRows = 8;
constexpr std::uint32_t kGuardBits = 0x7fc0beef;

std::size_t guarded_rows(Region region, std::size_t rows) {
  return std::min(region.buffer_rows, region.first + rows + region.padding + kGuardRows);
}

Floats guards(std::size_t count) {
  Floats values(count, std::bit_cast<float>(kGuardBits));
  return values;
}

bool agrees(float got, const Estimate& want) {
  if (!std::isfinite(want.value)) return !std::isfinite(got);
  return std::abs(got - want.value) <= want.tolerance;
}

}  // namespace

std::uint64_t Random::next() {
  state_ = (state_ * 6364136223846793005ULL) + 1442695040888963407ULL;
  return state_ ^ (state_ >> 32);
}

Floats Random::normal(std::size_t count, float deviation, float mean) {
  Floats values(count);
  for (float& value : values) {
    // Three uniform numbers between -1 and 1 add up to a variance of 1.
    float sum = 0;
    for (int term = 0; term < 3; ++term) sum += (static_cast<float>(next() >> 40) * 0x1p-23F) - 1;
    value = mean + (deviation * sum);
  }
  return values;
}

Floats Random::exact_in_int8(std::size_t count) {
  Floats values(count);
  for (std::size_t first = 0; first < count; first += 32) {
    const float step = static_cast<float>(3 + below(12)) / 512;
    // One half may have a scale of its own, if all its magnitudes are alike.
    const std::size_t lesser_half = first + 32 <= count ? below(4) : 2;
    for (std::size_t half = 0; half < 2 && first + (16 * half) < count; ++half) {
      const std::span rest = std::span(values).subspan(first + (16 * half));
      const std::span block = rest.first(std::min<std::size_t>(16, rest.size()));
      const auto largest = static_cast<float>(half == lesser_half ? 1 + below(126) : 127);
      for (float& value : block) {
        value = step * (half == lesser_half ? largest * (static_cast<float>(below(3)) - 1)
                                            : static_cast<float>(below(255)) - 127);
      }
      block[below(block.size())] = step * (below(2) == 0 ? largest : -largest);
    }
  }
  return values;
}

ModelBuilder::ModelBuilder(std::size_t vocabulary) {
  model.vocabulary = vocabulary;
  model.logits = buffer(vocabulary);
}

BufferId ModelBuilder::buffer(std::size_t width) {
  model.buffer_sizes.push_back(width + kGuardValues);
  return model.buffer_sizes.size() - 1;
}

Matrix ModelBuilder::matrix(const TensorType& type, std::size_t rows, std::size_t columns) {
  return matrix(type, rows, random_matrix_bytes(type, rows, columns, random.next()));
}

Matrix ModelBuilder::matrix(const TensorType& type, std::size_t rows,
                            std::vector<std::byte> bytes) {
  const std::size_t columns = bytes.size() / rows / type.block_bytes * type.block_weights;
  return {&type, rows, columns, weights_.emplace_back(std::move(bytes))};
}

RmsNorm ModelBuilder::norm(std::size_t width) {
  // An epsilon large enough that leaving it out shows.
  return {.weight = random.normal(width, 0.3F, 1), .epsilon = 0.25F};
}

Rotation ModelBuilder::rotation(std::size_t block, std::size_t width) {
  Floats signs(width);
  for (float& sign : signs) sign = random.below(2) == 0 ? 1 : -1;
  return {block, std::make_shared<const Floats>(std::move(signs))};
}

std::size_t output_width(const Projection& step) {
  std::size_t rows = 0;
  for (const Matrix& matrix : step.matrices) rows += matrix.rows;
  return step.epilogue == Epilogue::kGated ? rows / 2 : rows;
}

std::string describe(const Projection& step) {
  constexpr std::array kEpilogues{"store", "add", "gated"};
  std::string text = kEpilogues.at(static_cast<std::size_t>(step.epilogue));
  for (const Matrix& matrix : step.matrices) {
    text += fmt::format(" {} {}x{}", matrix.type->name, matrix.rows, matrix.columns);
  }
  if (step.rotation) {
    text += fmt::format(", the first {} rotated in blocks of {}", step.rotated_matrices,
                        step.rotation->block);
  }
  if (step.activation == Activation::kGeluTanh) text += ", GELU";
  return text + (step.norm ? ", norm" : "") + (step.bias.empty() ? "" : ", bias");
}

std::string describe(const Attention& step) {
  return fmt::format("{} heads of {} on {} KV heads, {} pairs of {}{}{}{}, window {}", step.heads,
                     step.head_size, step.kv_heads, step.rope.frequencies.size(),
                     step.rope.pairing == Rope::Pairing::kHalves ? "halves" : "neighbours",
                     step.query_norm ? ", query norm" : "", step.key_norm ? ", key norm" : "",
                     step.gates != Attention::Gates::kNone ? ", gated" : "", step.window);
}

std::string describe(const GatedDeltaNet& step) {
  return fmt::format("{} {} value heads of {} on {} key heads, {} taps{}", step.value_heads,
                     step.head_order == GatedDeltaNet::HeadOrder::kTiled ? "tiled" : "grouped",
                     step.head_size, step.key_heads, step.kernel_size,
                     step.groups_output ? ", grouped output" : "");
}

std::string describe(const Experts& step) {
  return fmt::format("{} of {} experts of {}x{} in {}, {} and {}{}{}", step.used, step.count(),
                     step.hidden_size(), step.intermediate_size(), step.gate[0].type->name,
                     step.up[0].type->name, step.down[0].type->name,
                     step.normalized ? ", normalised" : "", step.shared ? ", shared" : "");
}

std::string describe(const std::vector<Row>& rows) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < rows.size(); first = ++last) {
    while (last + 1 < rows.size() &&
           rows[last + 1] == Row{rows[last].sequence, rows[last].position + 1}) {
      ++last;
    }
    text += " " + std::to_string(rows[first].sequence) + ":" + std::to_string(rows[first].position);
    if (last > first) text += "-" + std::to_string(rows[last].position);
  }
  return text;
}

Rope make_rope(std::size_t rotated_dimensions, Rope::Pairing pairing) {
  Rope rope{.pairing = pairing};
  for (std::size_t i = 0; i < rotated_dimensions; i += 2) {
    rope.frequencies.push_back(
        std::pow(1e4, -static_cast<double>(i) / static_cast<double>(rotated_dimensions)));
  }
  return rope;
}

std::vector<Row> consecutive_rows(std::size_t count, std::size_t sequence, std::size_t first) {
  std::vector<Row> rows(count);
  for (std::size_t i = 0; i < count; ++i) {
    rows[i] = {static_cast<std::int32_t>(sequence), static_cast<std::int32_t>(first + i)};
  }
  return rows;
}

std::vector<Row> next_rows(const std::vector<SequenceRun>& runs,
                           std::vector<std::size_t>& lengths) {
  std::vector<Row> rows;
  for (const auto& [sequence, count] : runs) {
    const std::vector<Row> run = consecutive_rows(count, sequence, lengths[sequence]);
    rows.insert(rows.end(), run.begin(), run.end());
    lengths[sequence] += count;
  }
  return rows;
}

void map_pages_in_order(Backend& backend, const Capacity& capacity) {
  std::vector<std::int32_t> pages(capacity.pages / capacity.sequences);
  for (std::size_t sequence = 0; sequence < capacity.sequences; ++sequence) {
    std::iota(pages.begin(), pages.end(), static_cast<std::int32_t>(sequence * pages.size()));
    backend.set_pages(sequence, 0, pages);
  }
}

std::vector<TokenId> run(Backend& backend, const Batch& batch) {
  backend.submit(batch);
  const std::span<const TokenId> tokens = backend.collect();
  return {tokens.begin(), tokens.end()};
}

Floats read_row(Backend& backend, BufferId buffer, std::size_t row, std::size_t width) {
  Floats values(width);
  backend.read(buffer, row, values);
  return values;
}

void write_guarded(Backend& backend, Region region, std::span<const Floats> rows) {
  for (std::size_t row = 0; row < guarded_rows(region, rows.size()); ++row) {
    Floats values = guards(rows.front().size() + kGuardValues);
    if (row >= region.first && row < region.first + rows.size()) {
      std::ranges::copy(rows[row - region.first], values.begin());
    }
    backend.write(region.buffer, row, values);
  }
}

void poison(Backend& backend, Region region, std::size_t rows, std::size_t width) {
  write_guarded(backend, region, std::vector(rows, guards(width)));
}

testing::AssertionResult holds_guarded(Backend& backend, Region region,
                                       std::span<const Estimates> rows) {
  for (std::size_t row = 0; row < guarded_rows(region, rows.size()); ++row) {
    const std::size_t end = region.first + rows.size();
    if (row >= end && row < end + region.padding) continue;
    const Floats got = read_row(backend, region.buffer, row, rows.front().size() + kGuardValues);
    std::size_t written = 0;
    if (row >= region.first && row < end) {
      written = rows.front().size();
      const auto result = matches(std::span(got).first(written), rows[row - region.first]);
      if (!result) return testing::AssertionFailure() << "row " << row << ": " << result.message();
    }
    for (std::size_t i = written; i < got.size(); ++i) {
      if (std::bit_cast<std::uint32_t>(got[i]) != kGuardBits) {
        return testing::AssertionFailure()
               << fmt::format("row {}: the guard at [{}] became {}", row, i, got[i]);
      }
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult matches(std::span<const float> got, std::span<const Estimate> want) {
  constexpr std::size_t kShown = 4;
  std::size_t wrong = 0;
  std::size_t last = 0;
  std::string examples;
  for (std::size_t i = 0; i < want.size(); ++i) {
    const bool unwritten = std::bit_cast<std::uint32_t>(got[i]) == kGuardBits;
    if (agrees(got[i], want[i])) continue;
    last = i;
    if (++wrong > kShown) continue;
    examples += fmt::format(" [{}] got {}{}, want {:.7g} +- {:.2g};", i, got[i],
                            unwritten ? " (a guard)" : "", want[i].value, want[i].tolerance);
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << fmt::format("{} of {} are wrong:{} the last is [{}]", wrong,
                                                    want.size(), examples, last);
}

}  // namespace thinbit::test
