#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "cpu/step.h"

namespace thinbit::cpu {
namespace {

using Head = std::array<float, kMaxHeadSize>;

/// In a page, each KV head holds keys as [dimension][position] and then values as
/// [position][dimension], so that scoring and mixing are both weighted sums of rows.
class PreparedAttention final : public PreparedStep {
 public:
  PreparedAttention(const Attention& step, const Resources& resources)
      : step_(step),
        value_width_(round_up(step.head_size, kVectorFloats)),
        head_halves_(kPageTokens * (step.head_size + value_width_)),
        cache_(resources.capacity->pages, page_bytes()) {}

  void run(const Pass& pass, Workspace& workspace) override {
    const std::size_t rows = pass.rows.size();
    workspace.for_each(rows, [&](std::size_t index) {
      compute_turns(pass.rows[index].position, workspace.turns(index));
    });
    // By head, because neighbouring positions share the cache lines of their keys.
    workspace.for_each(step_.kv_heads, [&](std::size_t kv_head) {
      for (std::size_t index = 0; index < rows; ++index) store(pass, index, kv_head, workspace);
    });
    workspace.for_each(step_.heads * rows, [&](std::size_t task) {
      attend(pass, task % rows, task / rows, workspace);
    });
  }

  [[nodiscard]] std::string_view name() const override { return "attention"; }

  [[nodiscard]] std::size_t bytes_read(const Pass& pass) const override {
    std::size_t positions = 0;
    for (const Row& row : pass.rows) positions += static_cast<std::size_t>(row.position) + 1;
    return positions * (page_bytes() / kPageTokens);
  }

  [[nodiscard]] std::size_t cache_bytes() const override { return cache_.bytes(); }

  void poison_page(std::size_t page) override {
    std::fill_n(cache_.as<std::byte>() + (page * page_bytes()), page_bytes(), kPoison);
  }

 private:
  struct CachedHead {
    Half* keys;
    Half* values;
  };

  [[nodiscard]] std::size_t page_bytes() const {
    return step_.kv_heads * head_halves_ * sizeof(Half);
  }

  [[nodiscard]] CachedHead cached(const Sequence& sequence, std::size_t position,
                                  std::size_t kv_head) const {
    const auto page = static_cast<std::size_t>(sequence.pages[position / kPageTokens]);
    Half* keys = cache_.as<Half>() + (((page * step_.kv_heads) + kv_head) * head_halves_);
    return {keys, keys + (kPageTokens * step_.head_size)};
  }

  void compute_turns(std::int32_t position, float* turns) const {
    for (const double frequency : step_.rope.frequencies) {
      *turns++ = static_cast<float>(step_.rope.magnitude * std::cos(position * frequency));
      *turns++ = static_cast<float>(step_.rope.magnitude * std::sin(position * frequency));
    }
  }

  /// A query or key, normed and rotated.
  [[nodiscard]] Head position_head(const float* input, const std::optional<RmsNorm>& norm,
                                   const float* turns) const {
    Head head;
    std::copy_n(input, step_.head_size, head.begin());
    if (norm) apply_norm(*norm, head.data(), head.data());

    const std::size_t pairs = step_.rope.frequencies.size();
    const bool adjacent = step_.rope.pairing == Rope::Pairing::kAdjacent;
    for (std::size_t pair = 0; pair < pairs; ++pair) {
      float& x = head[adjacent ? 2 * pair : pair];
      float& y = head[adjacent ? (2 * pair) + 1 : pair + pairs];
      const float cosine = turns[2 * pair];
      const float sine = turns[(2 * pair) + 1];
      const float turned_x = (x * cosine) - (y * sine);
      y = (x * sine) + (y * cosine);
      x = turned_x;
    }
    return head;
  }

  void store(const Pass& pass, std::size_t index, std::size_t kv_head,
             const Workspace& workspace) const {
    const std::size_t size = step_.head_size;
    const float* input =
        workspace.row(step_.input, pass.first + index) + ((step_.heads + kv_head) * size);
    const Head key = position_head(input, step_.key_norm, workspace.turns(index));
    const float* value = input + (step_.kv_heads * size);

    const Row& row = pass.rows[index];
    const auto position = static_cast<std::size_t>(row.position);
    const std::size_t slot = position % kPageTokens;
    const CachedHead page = cached(pass.sequence(row), position, kv_head);
    for (std::size_t i = 0; i < size; ++i) {
      page.keys[(i * kPageTokens) + slot] = to_half(key[i]);
      page.values[(slot * value_width_) + i] = to_half(value[i]);
    }
  }

  /// An online softmax, a page at a time. Stale positions of the last page are scored with the rest
  /// and then dropped, and so is the padding of the values.
  void attend(const Pass& pass, std::size_t index, std::size_t head,
              const Workspace& workspace) const {
    const std::size_t size = step_.head_size;
    const Head query = position_head(workspace.row(step_.input, pass.first + index) + (head * size),
                                     step_.query_norm, workspace.turns(index));
    const float scale = 1 / std::sqrt(static_cast<float>(size));
    const std::size_t kv_head = head / (step_.heads / step_.kv_heads);
    const Row& row = pass.rows[index];
    const std::size_t positions = static_cast<std::size_t>(row.position) + 1;

    Head mixed{};
    float best = std::numeric_limits<float>::lowest();
    float total = 0;
    for (std::size_t first = 0; first < positions; first += kPageTokens) {
      const CachedHead page = cached(pass.sequence(row), first, kv_head);
      std::array<float, kPageTokens> scores{};
      workspace.kernels().add_rows({query.data(), size}, page.keys, scores);

      const std::span weights(scores.data(), std::min(kPageTokens, positions - first));
      if (const float page_best = std::ranges::max(weights); page_best > best) {
        const float shrink = std::exp((best - page_best) * scale);
        for (std::size_t i = 0; i < size; ++i) mixed[i] *= shrink;
        total *= shrink;
        best = page_best;
      }
      for (float& weight : weights) {
        // The second term is NaN for a score of minus infinity, which would otherwise go unnoticed.
        weight = std::exp((weight - best) * scale) + (weight * 0);
        total += weight;
      }
      workspace.kernels().add_rows(weights, page.values, {mixed.data(), value_width_});
    }

    float* output = workspace.row(step_.output, pass.first + index) + (head * size);
    for (std::size_t i = 0; i < size; ++i) output[i] = mixed[i] / total;
  }

  Attention step_;
  std::size_t value_width_;  // head_size, in whole vectors
  std::size_t head_halves_;  // of one KV head in one page
  LazyMemory cache_;
};

}  // namespace

std::unique_ptr<PreparedStep> prepare(const Attention& step, const Resources& resources) {
  return std::make_unique<PreparedAttention>(step, resources);
}

}  // namespace thinbit::cpu
