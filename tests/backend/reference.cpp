#include "backend/reference.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <numeric>

namespace thinbit::test {
namespace {

using Doubles = std::vector<double>;

/// Independent roundings add in squares. A sum of them never strays this many deviations.
constexpr double kDeviations = 8;
/// The error of a long float32 sum, relative to the sum of its terms' magnitudes.
constexpr double kFloatError = 4e-6;
/// One step of fp16 or tf32, relative to the value.
constexpr double kShortStep = 0x1p-10;

double square(double x) { return x * x; }

Doubles normed(std::span<const float> input, const std::optional<RmsNorm>& norm) {
  Doubles x(input.begin(), input.end());
  if (!norm) return x;
  double squares = 0;
  for (const double value : x) squares += square(value);
  const double rms = std::sqrt((squares / static_cast<double>(x.size())) + norm->epsilon);
  for (std::size_t i = 0; i < x.size(); ++i) x[i] *= norm->weight[i] / rms;
  return x;
}

/// H of each block. It doubles the order of H at each pass: H_2n = [H_n H_n; H_n -H_n] / sqrt(2).
Doubles hadamard(Doubles x, std::size_t block) {
  for (std::size_t order = 1; order < block; order *= 2) {
    const Doubles before = x;
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double sign = (i & order) == 0 ? 1 : -1;
      x[i] = (before[i & ~order] + (sign * before[i | order])) / std::numbers::sqrt2;
    }
  }
  return x;
}

Doubles with_signs(Doubles x, const Rotation& rotation) {
  for (std::size_t i = 0; i < x.size(); ++i) x[i] *= rotation.signs->at(i);
  return x;
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double root_mean_square(std::span<const double> values) {
  double squares = 0;
  for (const double value : values) squares += square(value);
  return std::sqrt(squares / static_cast<double>(values.size()));
}

/// Up to this many rows, a back end must not round quantised weights to fp16.
constexpr std::size_t kDecodeRows = 8;

double largest_magnitude(std::span<const double> values) {
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

/// A projection's input for one token.
struct Input {
  Doubles values;
  Doubles int8_errors;
  double magnitudes = 0;  // summed over the values
  double squares = 0;     // summed over the values
};

/// Where the layouts of a stack differ in their blocks of activations, any of them may serve all.
Input prepare_input(const Projection& step, const Floats& floats, bool rotate) {
  Input input{.values = normed(floats, step.norm), .int8_errors = Doubles(floats.size())};
  if (rotate) {
    input.values = hadamard(with_signs(input.values, *step.rotation), step.rotation->block);
  }
  const Doubles& x = input.values;
  for (const Matrix& matrix : step.matrices) {
    if (!matrix.type->layout.is_integer()) continue;
    const auto size = static_cast<std::size_t>(matrix.type->layout.activation_block());
    for (std::size_t first = 0; first < x.size(); first += size) {
      const double unit = std::max(largest_magnitude(std::span(x).subspan(first, size)) / 127,
                                   std::numeric_limits<double>::min());
      for (std::size_t i = first; i < first + size; ++i) {
        const double error = std::abs(x[i] - (std::round(x[i] / unit) * unit));
        input.int8_errors[i] = std::max(input.int8_errors[i], error);
      }
    }
  }
  for (const double value : x) {
    input.magnitudes += std::abs(value);
    input.squares += square(value);
  }
  return input;
}

Floats weights_of(const Matrix& matrix, std::size_t row) {
  Floats weights(matrix.columns);
  dequantize(*matrix.type, matrix.row(row), weights);
  for (float& weight : weights) weight *= matrix.scale;
  return weights;
}

/// The roundings that a back end may use in a product.
struct Roundings {
  bool int8;    // rounds the activations
  bool shorts;  // rounds weights and activations to fp16 or tf32
};

/// Zeros and minima cancel, so even a zero weight rounds like `largest_weight`.
Estimate dot(const Floats& weights, double largest_weight, const Input& x, Roundings roundings) {
  double sum = 0;
  double variance = 0;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    sum += weights[i] * x.values[i];
    variance += square(weights[i] * x.int8_errors[i]);
  }
  if (!roundings.int8) variance = 0;
  if (roundings.shorts) variance += square(largest_weight * kShortStep / 2) * x.squares;
  // Truncation shrinks every term alike.
  const double drift = roundings.shorts ? 2 * kShortStep * std::abs(sum) : 0;
  return {sum, (kDeviations * std::sqrt(variance)) + drift +
                   (kFloatError * largest_weight * x.magnitudes)};
}

Estimate plus(Estimate y, double term) {
  return {y.value + term, y.tolerance + (kFloatError * std::abs(term))};
}

double activated(Activation activation, double x) {
  if (activation == Activation::kGptOss) return x * sigmoid(1.702 * x);
  if (activation != Activation::kGeluTanh) return x * sigmoid(x);
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + (0.044715 * x * x * x))));
}

Estimate glu(Activation activation, Estimate gate, Estimate up) {
  if (activation == Activation::kClampedSilu || activation == Activation::kGptOss) {
    gate.value = std::min(gate.value, 7.0);
    up.value = std::clamp(up.value, -7.0, 7.0) + (activation == Activation::kGptOss ? 1 : 0);
  }
  const double steepest_slope = activation == Activation::kGeluTanh ? 1.13 : 1.1;
  const double factor = activated(activation, gate.value);
  const double error = (steepest_slope * gate.tolerance) + (kFloatError * std::abs(gate.value));
  return {factor * up.value,
          (error * (std::abs(up.value) + up.tolerance)) + (std::abs(factor) * up.tolerance)};
}

void apply_epilogue(const Projection& step, const Floats& previous, Estimates& y) {
  for (std::size_t i = 0; i < step.bias.size(); ++i) y[i] = plus(y[i], step.bias[i]);
  if (step.epilogue == Epilogue::kAdd) {
    for (std::size_t i = 0; i < y.size(); ++i) y[i] = plus(y[i], previous[i]);
  } else if (step.epilogue == Epilogue::kGated) {
    const std::size_t rows = y.size() / 2;
    for (std::size_t i = 0; i < rows; ++i) y[i] = glu(step.activation, y[i], y[rows + i]);
    y.resize(rows);
  }
}

/// An input that a back end computed itself, so that its rounding to int8 cannot be foreseen. Its
/// tolerances become errors that `dot` adds in squares.
Input uncertain_input(const Estimates& estimates, bool rounded) {
  constexpr std::size_t kBlock = 32;
  Input input;
  for (const Estimate& estimate : estimates) {
    input.values.push_back(estimate.value);
    input.magnitudes += std::abs(estimate.value);
    input.squares += square(estimate.value);
  }
  for (std::size_t i = 0; i < estimates.size(); ++i) {
    const double unit =
        rounded
            ? largest_magnitude(std::span(input.values).subspan(i / kBlock * kBlock, kBlock)) / 127
            : 0;
    input.int8_errors.push_back(
        std::sqrt(square(estimates[i].tolerance / kDeviations) + (square(unit) / 12)));
  }
  return input;
}

/// The experts that a row takes, with their weights.
std::vector<std::pair<std::size_t, double>> route(const Experts& step, const Floats& logits) {
  std::vector<std::size_t> order(step.count());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t i) { return logits[i]; });
  const auto odds = [&](std::size_t i) { return std::exp(double{logits[i]} - logits[order[0]]); };
  double total = 0;
  for (const std::size_t i : std::span(order).first(step.normalized ? step.used : step.count())) {
    total += odds(i);
  }
  std::vector<std::pair<std::size_t, double>> chosen;
  for (const std::size_t i : std::span(order).first(step.used))
    chosen.emplace_back(i, odds(i) / total);
  return chosen;
}

Doubles rotated(Doubles x, const Rope& rope, std::size_t position) {
  const std::size_t pairs = rope.frequencies.size();
  const bool adjacent = rope.pairing == Rope::Pairing::kAdjacent;
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    const std::size_t i = adjacent ? 2 * pair : pair;
    const std::size_t j = adjacent ? i + 1 : i + pairs;
    const double angle = static_cast<double>(position) * rope.frequencies[pair];
    const double a = x[i] * rope.mscale;
    const double b = x[j] * rope.mscale;
    x[i] = (a * std::cos(angle)) - (b * std::sin(angle));
    x[j] = (a * std::sin(angle)) + (b * std::cos(angle));
  }
  return x;
}

double as_half(double value) { return to_float(to_half(static_cast<float>(value))); }

/// Appends a quantised block as it is read back. A back end's input may be off by `noise`, which
/// matters only where that decides a rounding.
void append_block(KvType type, std::span<const double> block, double noise, Estimates& cached) {
  if (!std::ranges::all_of(block, [](double x) { return std::isfinite(x); })) {
    cached.resize(cached.size() + block.size(), {std::numeric_limits<double>::quiet_NaN()});
    return;
  }
  const bool q8 = type == KvType::kQ8;
  const double extreme = std::ranges::max(block, {}, [](double x) { return std::abs(x); });
  const auto scale_for = [&](double x) { return q8 ? std::abs(x) / 127 : x / -8; };
  const double scale = scale_for(extreme);
  const double scale_doubt =
      std::abs(as_half(scale_for(extreme + noise)) - as_half(scale_for(extreme - noise)));
  const bool sign_in_doubt =
      !q8 && std::ranges::any_of(block, [&](double x) { return std::abs(x + extreme) < noise; });
  const auto code = [&](double x) {
    if (scale == 0) return 0.0;
    return q8 ? std::round(x / scale) : std::min(15.0, std::floor((x / scale) + 8.5)) - 8;
  };
  for (const double x : block) {
    const double steps = sign_in_doubt ? 2 : std::abs(code(x + noise) - code(x - noise));
    cached.push_back(
        {as_half(scale) * code(x), (steps * std::abs(scale)) + (scale_doubt * std::abs(code(x)))});
  }
}

void append_head(KvType type, const Doubles& head, Estimates& cached) {
  if (type == KvType::kF16) {
    for (const double x : head) cached.push_back({as_half(x)});
    return;
  }
  const double noise = kFloatError * largest_magnitude(head);
  for (std::size_t first = 0; first < head.size(); first += kKvBlockValues) {
    const std::size_t size = std::min<std::size_t>(kKvBlockValues, head.size() - first);
    append_block(type, std::span(head).subspan(first, size), noise, cached);
  }
}

/// The lowest logit that passes the filters, with their thresholds eased by the share `slack`.
double lowest_kept(const Sampling& sampling, const Floats& descending, double slack) {
  const auto weight = [&](std::size_t i) {
    return std::exp(double{descending[i]} - descending[0]);
  };
  std::size_t kept = descending.size();
  if (sampling.top_k > 0) {
    kept = std::min(kept, static_cast<std::size_t>(sampling.top_k));
    while (kept < descending.size() && descending[kept] == descending[kept - 1]) ++kept;
  }
  if (sampling.top_p < 1) {
    double total = 0;
    for (std::size_t i = 0; i < kept; ++i) total += weight(i);
    std::size_t fewest = 1;
    for (double sum = 1; fewest < kept && sum < (sampling.top_p + slack) * total; ++fewest) {
      sum += weight(fewest);
    }
    kept = fewest;
  }
  while (kept > 1 && weight(kept - 1) < sampling.min_p * (1 - slack)) --kept;
  return descending[kept - 1];
}

}  // namespace

Estimates reference_embedding(const Embedding& step, TokenId token) {
  const Floats weights = weights_of(step.table, static_cast<std::size_t>(token));
  Estimates row;
  if (const auto& rotation = step.inverse_rotation) {
    const Doubles x = hadamard({weights.begin(), weights.end()}, rotation->block);
    const double tolerance = kFloatError * largest_magnitude(x) * step.scale;
    for (const double value : with_signs(x, *rotation))
      row.push_back({value * step.scale, tolerance});
    return row;
  }
  // Only the order of two multiplications and one addition can differ.
  for (const double weight : weights) {
    row.push_back({weight * step.scale, 1e-6 * (std::abs(weight) + 0.1) * step.scale});
  }
  return row;
}

Estimates reference_combine(const Combine& step, const Floats& input, const Floats& added,
                            const Floats& gates) {
  Estimates row;
  for (double x : normed(input, step.norm)) {
    if (step.soft_cap != 0) x = step.soft_cap * std::tanh(x / step.soft_cap);
    const double term = step.times * x;
    const double other = step.add ? added[row.size()] : 0;
    row.push_back({step.scale * (other + term),
                   kFloatError * std::abs(step.scale) * (std::abs(other) + std::abs(term))});
    if (step.gate) row.back() = glu(step.activation, {gates[row.size() - 1]}, row.back());
  }
  return row;
}

std::vector<Estimates> reference_projection(const Projection& step, std::span<const Floats> inputs,
                                            std::span<const Floats> outputs,
                                            std::size_t batch_rows) {
  std::vector<Input> x;
  std::vector<Estimates> y(inputs.size());
  for (std::size_t index = 0; index < step.matrices.size(); ++index) {
    if (index == 0 || index == step.rotated_matrices) {
      x.clear();
      for (const Floats& input : inputs) {
        x.push_back(prepare_input(step, input, index < step.rotated_matrices));
      }
    }
    const Matrix& matrix = step.matrices[index];
    const bool quantized = matrix.type->layout.is_integer();
    const Roundings roundings{.int8 = quantized,
                              .shorts = quantized ? batch_rows > kDecodeRows : !step.precise};
    for (std::size_t row = 0; row < matrix.rows; ++row) {
      const Floats weights = weights_of(matrix, row);
      const auto [least, most] = std::ranges::minmax(weights);
      for (std::size_t token = 0; token < y.size(); ++token) {
        y[token].push_back(dot(weights, std::max(-least, most), x[token], roundings));
      }
    }
  }
  for (std::size_t token = 0; token < y.size(); ++token) {
    apply_epilogue(step, outputs[token], y[token]);
  }
  return y;
}

const std::vector<Estimates>& ReferenceExperts::results(std::size_t expert) {
  std::vector<Estimates>& y = results_[expert];
  if (!y.empty()) return y;
  const auto own = [&](const Floats& biases) {
    const std::size_t size = biases.size() / step_->count();
    return std::span(biases).subspan(expert * size, size);
  };
  Projection gate_up{.norm = step_->norm,
                     .matrices = {step_->gate[expert], step_->up[expert]},
                     .epilogue = Epilogue::kGated,
                     .activation = step_->activation};
  std::ranges::copy(own(step_->gate_bias), std::back_inserter(gate_up.bias));
  std::ranges::copy(own(step_->up_bias), std::back_inserter(gate_up.bias));
  const Matrix& down = step_->down[expert];
  std::vector<Input> x;
  for (const Estimates& gated : reference_projection(gate_up, inputs_, inputs_, kDecodeRows + 1)) {
    x.push_back(uncertain_input(gated, down.type->layout.is_integer()));
  }
  y.resize(x.size());
  for (std::size_t row = 0; row < down.rows; ++row) {
    const Floats weights = weights_of(down, row);
    const auto [least, most] = std::ranges::minmax(weights);
    for (std::size_t i = 0; i < x.size(); ++i) {
      y[i].push_back(dot(weights, std::max(-least, most), x[i], {.int8 = true, .shorts = true}));
      if (!step_->down_bias.empty()) y[i][row] = plus(y[i][row], own(step_->down_bias)[row]);
    }
  }
  return y;
}

Estimates ReferenceExperts::output(std::size_t input, const Floats& logits, const Floats& shared) {
  Estimates sums(step_->hidden_size());
  if (std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); })) {
    std::ranges::fill(sums, Estimate{std::numeric_limits<double>::quiet_NaN()});
    return sums;
  }
  for (const auto& [expert, share] : route(*step_, logits)) {
    const double weight = share * (step_->scales.empty() ? 1 : step_->scales[expert]);
    const Estimates& y = results(expert)[input];
    for (std::size_t i = 0; i < sums.size(); ++i) {
      sums[i].value += weight * y[i].value;
      sums[i].tolerance += square(weight * y[i].tolerance);  // the experts round independently
    }
  }
  const double gate = step_->shared ? sigmoid(logits.back()) : 0;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    sums[i] = plus({sums[i].value, std::sqrt(sums[i].tolerance)},
                   step_->adds_input ? inputs_[input][i] : 0);
    if (step_->shared) sums[i] = plus(sums[i], gate * shared[i]);
  }
  return sums;
}

void ReferenceAttention::store(std::span<const std::int32_t> pages, std::size_t position,
                               const Floats& input) {
  Entry entry;
  const std::size_t size = step_.head_size;
  const std::size_t first = (step_.gates == Attention::Gates::kInterleaved ? 2 : 1) * step_.heads;
  const std::size_t to_value = step_.kv_source == Attention::KvSource::kKeys ? 0 : step_.kv_heads;
  for (std::size_t head = first; head < first + step_.kv_heads; ++head) {
    const std::span key = std::span(input).subspan(head * size, size);
    const std::span value = std::span(input).subspan((head + to_value) * size, size);
    append_head(types_.keys, rotated(normed(key, step_.key_norm), step_.rope, position),
                entry.keys);
    append_head(types_.values, normed(value, step_.value_norm), entry.values);
  }
  pages_[pages[position / kPageTokens]][position % kPageTokens] = std::move(entry);
}

Estimates ReferenceAttention::attend(std::span<const std::int32_t> pages, std::size_t position,
                                     const Floats& input,
                                     std::optional<std::size_t> only_head) const {
  std::vector<const Entry*> entries;
  for (std::size_t t = 0; t <= position; ++t) {
    if (step_.window != 0 && position - t >= step_.window) continue;
    entries.push_back(
        &(owner_ != nullptr ? owner_ : this)->pages_.at(pages[t / kPageTokens])[t % kPageTokens]);
  }
  const std::size_t size = step_.head_size;
  const auto [beta, period] = step_.temperature;
  const double scale =
      (step_.scale ? *step_.scale : 1 / std::sqrt(static_cast<double>(size))) *
      (1 + (beta * std::log1p(std::floor(static_cast<double>(position) / period))));
  const bool interleaved = step_.gates == Attention::Gates::kInterleaved;
  Estimates output(step_.heads * size, {.tolerance = std::numeric_limits<float>::max()});
  for (std::size_t head = 0; head < step_.heads; ++head) {
    if (head != only_head.value_or(head)) continue;
    const std::span own = std::span(input).subspan((interleaved ? 2 : 1) * head * size);
    const Doubles query = rotated(normed(own.first(size), step_.query_norm), step_.rope, position);
    const std::size_t kv = head / (step_.heads / step_.kv_heads) * size;

    // Queries and softmax weights may be rounded to fp16, and a key may round the other way.
    Estimates scores;
    for (const Entry* entry : entries) {
      double score = 0;
      double squares = 0;
      double doubt = 0;
      for (std::size_t i = 0; i < size; ++i) {
        const Estimate& key = entry->keys.at(kv + i);
        score += query[i] * key.value * scale;
        squares += square(query[i] * key.value * scale);
        doubt += std::abs(query[i]) * key.tolerance * scale;
      }
      scores.push_back({score, std::expm1(doubt + (kShortStep * (1 + (2 * std::sqrt(squares)))))});
    }
    if (!step_.sinks.empty()) scores.push_back({step_.sinks[head]});
    const double best = std::ranges::max(scores, {}, &Estimate::value).value;
    double total = 0;
    for (const Estimate& score : scores) total += std::exp(score.value - best);

    const std::span mixed = std::span(output).subspan(head * size, size);
    std::ranges::fill(mixed, Estimate{});
    double total_error = 0;
    for (std::size_t t = 0; t < entries.size(); ++t) {
      constexpr double kSmallestHalf = 0x1p-24;
      const double weight = std::exp(scores[t].value - best) / total;
      const double error = (weight * scores[t].tolerance) + (kSmallestHalf / total);
      total_error += error;
      for (std::size_t i = 0; i < size; ++i) {
        const Estimate& value = entries[t]->values[kv + i];
        mixed[i].value += weight * value.value;
        mixed[i].tolerance += (error * std::abs(value.value)) + (weight * value.tolerance);
      }
    }
    for (Estimate& value : mixed) value.tolerance += total_error * std::abs(value.value);
    for (std::size_t i = 0; step_.gates != Attention::Gates::kNone && i < size; ++i) {
      const double gate = sigmoid(
          interleaved ? own[size + i] : input[input.size() - ((step_.heads - head) * size) + i]);
      mixed[i] = {mixed[i].value * gate,
                  (mixed[i].tolerance * gate) + (kFloatError * std::abs(mixed[i].value))};
    }
  }
  return output;
}

ReferenceDeltaNet::ReferenceDeltaNet(const GatedDeltaNet& step)
    : step_(&step),
      matrices_(step.value_heads, Doubles(step.head_size * step.head_size)),
      history_(step.kernel_size - 1, Floats(step.channels())) {}

Doubles ReferenceDeltaNet::convolve(const Floats& input) {
  Doubles mixed(step_->channels());
  history_.emplace_back(input.data(), input.data() + mixed.size());
  for (std::size_t channel = 0; channel < mixed.size(); ++channel) {
    double sum = 0;
    for (std::size_t tap = 0; tap < step_->kernel_size; ++tap) {
      sum +=
          double{step_->convolution[(channel * step_->kernel_size) + tap]} * history_[tap][channel];
    }
    mixed[channel] = sum * sigmoid(sum);
  }
  history_.erase(history_.begin());

  const std::size_t size = step_->head_size;
  for (std::size_t head = 0; head < 2 * step_->key_heads; ++head) {
    const std::span values = std::span(mixed).subspan(head * size, size);
    const double squares = square(root_mean_square(values)) * static_cast<double>(size);
    for (double& value : values) value /= std::sqrt(squares + step_->l2_epsilon);
  }
  return mixed;
}

Estimates ReferenceDeltaNet::advance(const Floats& input, double error) {
  const GatedDeltaNet& step = *step_;
  const std::size_t size = step.head_size;
  const std::size_t heads = step.value_heads;
  const std::size_t repeats = heads / step.key_heads;
  const Doubles mixed = convolve(input);
  const std::span z = std::span(input).subspan(mixed.size(), heads * size);
  const std::span alpha = std::span(input).subspan(mixed.size() + z.size(), heads);
  const std::span beta = std::span(input).last(heads);

  Estimates output(heads * size);
  for (std::size_t head = 0; head < heads; ++head) {
    const bool tiled = step.head_order == GatedDeltaNet::HeadOrder::kTiled;
    const std::size_t key_head = tiled ? head % step.key_heads : head / repeats;
    const double* query = &mixed[key_head * size];
    const double* key = &mixed[(step.key_heads + key_head) * size];
    const double* value = &mixed[((2 * step.key_heads) + head) * size];
    const double softplus = std::log1p(std::exp(double{alpha[head]} + step.alpha_bias[head]));
    const double decay = std::exp(step.decay_rates[head] * softplus);
    const double strength = sigmoid(beta[head]);

    Doubles& state = matrices_[head];
    Doubles recalled(size);
    for (std::size_t i = 0; i < size; ++i) {
      for (std::size_t j = 0; j < size; ++j)
        recalled[j] += (state[(i * size) + j] *= decay) * key[i];
    }
    Doubles read(size);
    Doubles scales(size);
    const double query_scale = 1 / std::sqrt(static_cast<double>(size));
    for (std::size_t i = 0; i < size; ++i) {
      for (std::size_t j = 0; j < size; ++j) {
        state[(i * size) + j] += key[i] * strength * (value[j] - recalled[j]);
        const double term = state[(i * size) + j] * query[i] * query_scale;
        read[j] += term;
        scales[j] += square(term);
      }
    }
    // Where the terms of a sum cancel, their errors do not.
    for (std::size_t j = 0; j < size; ++j) scales[j] = std::sqrt(scales[j]) + std::abs(read[j]);
    const double head_scale = root_mean_square(scales);

    const double rms = std::sqrt(square(root_mean_square(read)) + step.output_norm.epsilon);
    const std::size_t place =
        step.groups_output ? (key_head * repeats) + (head / step.key_heads) : head;
    for (std::size_t j = 0; j < size; ++j) {
      const double gate = z[(head * size) + j];
      const double factor = step.output_norm.weight[j] / rms * gate * sigmoid(gate);
      output[(place * size) + j] = {read[j] * factor, error * (scales[j] + head_scale) *
                                                          (std::abs(factor) + (kShortStep / rms))};
    }
  }
  return output;
}

Estimates ReferenceDeltaNet::state(double error) const {
  Estimates values;
  for (const Doubles& matrix : matrices_) {
    const double tolerance = error * largest_magnitude(matrix);
    for (const double value : matrix) values.push_back({value, tolerance});
  }
  for (const Floats& input : history_) {
    for (const float value : input) values.push_back({value, 0});
  }
  return values;
}

Estimates reference_penalties(const Sampling& sampling, std::span<const TokenId> history,
                              const Floats& logits) {
  std::map<TokenId, int> counts;
  const auto window = std::min(history.size(), static_cast<std::size_t>(sampling.penalty_window));
  for (const TokenId token : history.last(window)) ++counts[token];

  Estimates penalised;
  for (const float logit : logits) penalised.push_back({logit, 0});
  for (const auto& [token, count] : counts) {
    Estimate& logit = penalised[static_cast<std::size_t>(token)];
    logit.value *= logit.value > 0 ? 1.0 / sampling.repeat_penalty : sampling.repeat_penalty;
    logit.tolerance = kFloatError * std::abs(logit.value);
    logit =
        plus(plus(logit, -sampling.presence_penalty), -count * double{sampling.frequency_penalty});
  }
  return penalised;
}

std::vector<TokenId> reference_sample(const Sampling& sampling, std::int32_t position,
                                      const Floats& logits) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
    return {kNonFiniteLogits};
  }
  if (sampling.temperature == 0) {
    return {static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin())};
  }
  constexpr double kSlack = 1e-4;
  Floats descending = logits;
  std::ranges::sort(descending, std::greater{});
  const double surely_kept = lowest_kept(sampling, descending, -kSlack);
  const double maybe_kept = lowest_kept(sampling, descending, kSlack);

  std::vector<std::pair<TokenId, double>> scores;
  double to_beat = -std::numeric_limits<double>::infinity();
  for (TokenId token = 0; const double logit : logits) {
    if (logit >= maybe_kept) {
      const double noise = -std::log(-std::log(double{sampling.uniform(position, token)}));
      scores.emplace_back(token, ((logit - descending[0]) / sampling.temperature) + noise);
      if (logit >= surely_kept) to_beat = std::max(to_beat, scores.back().second);
    }
    ++token;
  }
  std::vector<TokenId> winners;
  for (const auto& [token, score] : scores) {
    if (score >= to_beat - kSlack) winners.push_back(token);
  }
  return winners;
}

}  // namespace thinbit::test
