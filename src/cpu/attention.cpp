#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include "cpu/kv_cache.h"
#include "cpu/step.h"

namespace thinbit::cpu {
namespace {

class PreparedAttention final : public PreparedStep {
 public:
  PreparedAttention(const Attention& step, const Resources& resources)
      : step_(step), cache_(step, *resources.capacity, resources.workspace->kernels()) {}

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
    return positions * (cache_.page_bytes() / kPageTokens);
  }

  [[nodiscard]] std::size_t cache_bytes() const override { return cache_.bytes(); }

  void poison_page(std::size_t page) override { cache_.fill_page(page, kPoison); }
  void copy_page(std::size_t from, std::size_t to) override { cache_.copy_page(from, to); }

 private:
  static KvCache::Place place(const Sequence& sequence, std::size_t position, std::size_t kv_head) {
    return {static_cast<std::size_t>(sequence.pages[position / kPageTokens]), kv_head};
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
    Head head{};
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

  void store(const Pass& pass, std::size_t index, std::size_t kv_head, const Workspace& workspace) {
    const std::size_t size = step_.head_size;
    const float* input =
        workspace.row(step_.input, pass.first + index) + step_.first_key() + (kv_head * size);
    const Head key = position_head(input, step_.key_norm, workspace.turns(index));
    Head value{};
    std::copy_n(input + (step_.kv_heads * size), size, value.begin());

    const Row& row = pass.rows[index];
    const auto position = static_cast<std::size_t>(row.position);
    cache_.store(place(pass.sequence(row), position, kv_head), position % kPageTokens, key, value);
  }

  /// An online softmax, a page at a time. Stale positions of the last page are scored with the rest
  /// and then dropped.
  void attend(const Pass& pass, std::size_t index, std::size_t head,
              const Workspace& workspace) const {
    const std::size_t size = step_.head_size;
    const float* input =
        workspace.row(step_.input, pass.first + index) + (head * step_.query_stride());
    const Head query = position_head(input, step_.query_norm, workspace.turns(index));
    const float scale = 1 / std::sqrt(static_cast<float>(size));
    const std::size_t kv_head = head / (step_.heads / step_.kv_heads);
    const Row& row = pass.rows[index];
    const std::size_t positions = static_cast<std::size_t>(row.position) + 1;

    Head mixed{};
    float best = std::numeric_limits<float>::lowest();
    float total = 0;
    for (std::size_t first = 0; first < positions; first += kPageTokens) {
      const KvCache::Place page = place(pass.sequence(row), first, kv_head);
      PerSlot scores = cache_.score(page, query);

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
      cache_.mix(page, weights, mixed);
    }

    float* output = workspace.row(step_.output, pass.first + index) + (head * size);
    for (std::size_t i = 0; i < size; ++i) output[i] = mixed[i] / total;
    if (!step_.gated) return;
    for (std::size_t i = 0; i < size; ++i) output[i] *= sigmoid(input[size + i]);
  }

  Attention step_;
  KvCache cache_;
};

}  // namespace

std::unique_ptr<PreparedStep> prepare(const Attention& step, const Resources& resources) {
  return std::make_unique<PreparedAttention>(step, resources);
}

}  // namespace thinbit::cpu
