#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/reference.h"
#include "backend/reference_math.h"

namespace thinbit::test {
namespace {

/// M-RoPE's time, row and column, found by walking through the sequence.
std::array<std::size_t, 3> walk_to(std::size_t position, std::span<const ImageSpan> images) {
  std::size_t time = 0;
  for (std::size_t at = 0;;) {
    const auto image = std::ranges::find(images, at, &ImageSpan::position);
    const std::size_t length = image == images.end() ? 1 : image->length;
    const std::size_t columns = image == images.end() ? 1 : image->columns;
    if (const std::size_t index = position - at; index < length)
      return {time, time + (index / columns), time + (index % columns)};
    at += length;
    time += std::max(columns, length / columns);
  }
}

Doubles rotated(Doubles x, const Rope& rope, std::size_t position,
                std::span<const ImageSpan> images) {
  const auto place = rope.axes.empty() ? std::array<std::size_t, 3>{} : walk_to(position, images);
  const std::size_t pairs = rope.frequencies.size();
  const bool adjacent = rope.pairing == Rope::Pairing::kAdjacent;
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    const std::size_t i = adjacent ? 2 * pair : pair;
    const std::size_t j = adjacent ? i + 1 : i + pairs;
    const double angle =
        static_cast<double>(rope.axes.empty() ? position : place[rope.axes[pair]]) *
        rope.frequencies[pair];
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

}  // namespace

void ReferenceAttention::store(std::span<const std::int32_t> pages, std::size_t position,
                               const Floats& input, std::span<const ImageSpan> images) {
  Entry entry;
  const std::size_t size = step_.head_size;
  const std::size_t first = (step_.gates == Attention::Gates::kInterleaved ? 2 : 1) * step_.heads;
  const std::size_t to_value = step_.kv_source == Attention::KvSource::kKeys ? 0 : step_.kv_heads;
  for (std::size_t head = first; head < first + step_.kv_heads; ++head) {
    const std::span key = std::span(input).subspan(head * size, size);
    const std::span value = std::span(input).subspan((head + to_value) * size, size);
    append_head(types_.keys, rotated(normed(key, step_.key_norm), step_.rope, position, images),
                entry.keys);
    append_head(types_.values, normed(value, step_.value_norm), entry.values);
  }
  pages_[pages[position / kPageTokens]][position % kPageTokens] = std::move(entry);
}

Estimates ReferenceAttention::attend(std::span<const std::int32_t> pages, std::size_t position,
                                     const Floats& input, std::optional<std::size_t> only_head,
                                     std::span<const ImageSpan> images) const {
  std::size_t last = position;
  for (const ImageSpan& image : images) {
    if (step_.sees_whole_images && image.position <= position)
      last = std::max(last, image.end() - 1);
  }
  std::vector<const Entry*> entries;
  for (std::size_t t = 0; t <= last; ++t) {
    if (step_.window != 0 && position >= t + step_.window) continue;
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
    const Doubles query =
        rotated(normed(own.first(size), step_.query_norm), step_.rope, position, images);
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

}  // namespace thinbit::test
