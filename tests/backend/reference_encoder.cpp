#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>

#include "backend/reference.h"
#include "backend/reference_math.h"

namespace thinbit::test {
namespace {

/// One head of each row: normed and, if there are `turns`, rotated.
std::vector<Doubles> heads_of(const FullAttention& step, const FullAttention::Heads& source,
                              std::size_t head, std::span<const Floats> inputs,
                              std::span<const Floats> turns) {
  const std::size_t size = step.head_size;
  const std::size_t pairs = size / step.rope_parts / 2;
  std::vector<Doubles> heads;
  for (std::size_t row = 0; row < inputs.size(); ++row) {
    Doubles& x = heads.emplace_back(
        normed(std::span(inputs[row]).subspan(source.offset + (head * size), size), source.norm));
    for (std::size_t pair = 0; !turns.empty() && pair < size / 2; ++pair) {
      const std::size_t i = (pair / pairs * 2 * pairs) + (pair % pairs);
      const auto turned = std::complex(x[i], x[i + pairs]) *
                          std::complex<double>(turns[row][2 * pair], turns[row][(2 * pair) + 1]);
      x[i] = turned.real();
      x[i + pairs] = turned.imag();
    }
  }
  return heads;
}

/// Queries, keys, values and softmax weights may all be rounded to fp16.
void append_mixture(const Doubles& query, std::span<const Doubles> keys,
                    std::span<const Doubles> values, double scale, Estimates& output) {
  Estimates weights;
  double total = 0;
  for (const Doubles& key : keys) {
    double score = 0;
    double squares = 0;
    for (std::size_t i = 0; i < key.size(); ++i) {
      score += scale * query[i] * key[i];
      squares += square(scale * query[i] * key[i]);
    }
    weights.push_back({std::exp(score), kShortStep * (1 + (2 * std::sqrt(squares)))});
    total += weights.back().value;
  }
  for (std::size_t i = 0; i < query.size(); ++i) {
    Estimate mixed;
    for (std::size_t t = 0; t < keys.size(); ++t)
      mixed.value += weights[t].value / total * values[t][i];
    for (std::size_t t = 0; t < keys.size(); ++t) {
      mixed.tolerance += weights[t].value / total * weights[t].tolerance *
                         (std::abs(values[t][i]) + std::abs(mixed.value));
    }
    output.push_back(mixed);
  }
}

}  // namespace

Estimates reference_layer_norm(const LayerNorm& step, const Floats& input, const Floats& added) {
  Doubles x(input.begin(), input.end());
  for (std::size_t i = 0; step.add && i < x.size(); ++i) x[i] += added[i];
  const double largest = largest_magnitude(x);
  const double mean = std::reduce(x.begin(), x.end()) / static_cast<double>(x.size());
  for (double& value : x) value -= mean;
  const double deviation = std::sqrt(square(root_mean_square(x)) + step.epsilon);
  Estimates output;
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double factor = step.weight[i] / deviation;
    output.push_back(plus({x[i] * factor, kFloatError * largest * std::abs(factor)}, step.bias[i]));
  }
  return output;
}

Estimates reference_elementwise(const Elementwise& step, const Floats& input) {
  const auto apply = [&](double x, std::size_t column) -> Estimate {
    constexpr double kExactGeluError = 2e-6;
    const auto rounded = [](double y) { return Estimate{y, kFloatError * (1 + std::abs(y))}; };
    using enum Elementwise::Function;
    switch (step.function) {
      case kGelu:
        return {x * std::erfc(-x / std::numbers::sqrt2) / 2, kExactGeluError};
      case kGeluTanh:
        return rounded(
            x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x)))) /
            2);
      case kTanh:
        return rounded(std::tanh(x));
      case kClamp:
        return {std::clamp<double>(x, step.least, step.most)};
      case kAffine:
        break;
    }
    return rounded((x - step.shift[column]) * step.scale[column]);
  };
  Estimates output;
  for (const float x : input) output.push_back(apply(x, output.size()));
  return output;
}

Estimates reference_pool(const Pool& step, std::span<const Floats> group) {
  using enum Pool::Kind;
  if (step.kind == kFirst) group = group.first(1);
  if (step.kind == kLast) group = group.last(1);
  Estimates output(step.kind == kConcatenate ? 0 : step.size);
  for (const Floats& row : group) {
    for (std::size_t i = 0; i < step.size; ++i) {
      if (step.kind == kConcatenate) {
        output.push_back({row[i]});
      } else {
        output[i] = plus(output[i], row[i] / static_cast<double>(group.size()));
      }
    }
  }
  return output;
}

std::vector<Estimates> reference_full_attention(const FullAttention& step,
                                                std::span<const Floats> inputs,
                                                std::span<const Floats> turns) {
  if (!step.turns) turns = {};
  std::vector<Estimates> outputs(inputs.size());
  for (std::size_t head = 0; head < step.heads; ++head) {
    const std::vector<Doubles> queries = heads_of(step, step.queries, head, inputs, turns);
    const std::vector<Doubles> keys = heads_of(step, step.keys, head, inputs, turns);
    const std::vector<Doubles> values = heads_of(step, step.values, head, inputs, {});
    for (std::size_t row = 0; row < inputs.size(); ++row)
      append_mixture(queries[row], keys, values, step.scale, outputs[row]);
  }
  return outputs;
}

}  // namespace thinbit::test
