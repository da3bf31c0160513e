#include "engine/evaluate.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/portable.h"
#include "engine/cache/window_cache.h"
#include "engine/request.h"

namespace thinbit {

void evaluate(Backend& backend, const Capacity& capacity, const Model& model,
              std::span<const TokenId> tokens, std::size_t first_output,
              const LogitsVisitor& visit) {
  PageTable pages(ceil_div(tokens.size(), kPageTokens));
  std::iota(pages.begin(), pages.end(), 0);
  backend.set_tokens(0, 0, tokens);
  backend.set_pages(0, 0, pages);
  WindowCache windows(backend, capacity);
  windows.start(0, pages, 0);

  std::vector<Row> rows;
  std::vector<float> logits(model.vocabulary);
  for (std::size_t begin = 0; begin < tokens.size(); begin += rows.size()) {
    const std::size_t end = std::min(
        {begin + capacity.rows, std::max(begin, first_output) + capacity.outputs, tokens.size()});
    const std::size_t first_wanted = std::clamp(first_output, begin, end);
    rows.clear();
    for (std::size_t position = begin; position < end; ++position) {
      rows.push_back({.sequence = 0, .position = static_cast<std::int32_t>(position)});
    }
    windows.slide(0, pages, begin);
    windows.extend(0, pages, end);
    backend.submit({.rows = rows, .outputs = end - first_wanted});
    backend.collect();
    for (std::size_t position = first_wanted; position < end; ++position) {
      backend.read(model.logits, position - first_wanted, logits);
      if (!std::ranges::all_of(logits, [](float x) { return std::isfinite(x); })) fail_non_finite();
      visit(position, logits);
    }
  }
}

double cross_entropy(std::span<const float> logits, TokenId token) {
  const float best = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - best);
  return std::log(total) + best - logits[static_cast<std::size_t>(token)];
}

}  // namespace thinbit
