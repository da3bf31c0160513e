#pragma once

// Each operation in plain float64, with the error that a correct back end may have on those inputs.

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backend/batch.h"
#include "backend/image_span.h"
#include "backend/kv_type.h"
#include "model/model.h"
#include "model/sampling.h"

namespace thinbit::test {

using Floats = std::vector<float>;

/// A right answer. If `value` is not finite, any non-finite answer is right.
struct Estimate {
  double value = 0;
  double tolerance = 0;
};
using Estimates = std::vector<Estimate>;

Estimates reference_embedding(const Embedding& step, TokenId token);

/// `input` and `added` begin at the step's offset. What the step does not have is ignored.
Estimates reference_combine(const Combine& step, const Floats& input, const Floats& added,
                            const Floats& gates = {});

/// `added` is ignored unless the step has one.
Estimates reference_layer_norm(const LayerNorm& step, const Floats& input, const Floats& added);

Estimates reference_elementwise(const Elementwise& step, const Floats& input);

/// The row that one group becomes.
Estimates reference_pool(const Pool& step, std::span<const Floats> group);

/// The output for each row of one sequence. A row of `inputs` has the queries, keys and values at
/// the step's offsets. `turns` is ignored unless the step has them.
std::vector<Estimates> reference_full_attention(const FullAttention& step,
                                                std::span<const Floats> inputs,
                                                std::span<const Floats> turns);

/// The output for each token, given its input and what its output held before, in a batch of
/// `batch_rows`.
std::vector<Estimates> reference_projection(const Projection& step, std::span<const Floats> inputs,
                                            std::span<const Floats> outputs,
                                            std::size_t batch_rows);

/// An Experts step on a few inputs, for each of which it works an expert out only once.
class ReferenceExperts {
 public:
  ReferenceExperts(const Experts& step, std::vector<Floats> inputs)
      : step_(&step), inputs_(std::move(inputs)) {}

  [[nodiscard]] const std::vector<Floats>& inputs() const { return inputs_; }
  /// For a row with the input of that index. `shared` is ignored unless the step has one.
  Estimates output(std::size_t input, const Floats& logits, const Floats& shared);

 private:
  /// One expert's output for each input.
  const std::vector<Estimates>& results(std::size_t expert);

  const Experts* step_;
  std::vector<Floats> inputs_;
  std::map<std::size_t, std::vector<Estimates>> results_;
};

class ReferenceAttention {
 public:
  explicit ReferenceAttention(Attention step, KvTypes types = {})
      : step_(std::move(step)), types_(types) {}

  void store(std::span<const std::int32_t> pages, std::size_t position, const Floats& input,
             std::span<const ImageSpan> images = {});
  void copy_page(std::int32_t from, std::int32_t to) { pages_[to] = pages_[from]; }
  /// For a step that reads the cache of `owner`.
  void share(const ReferenceAttention& owner) { owner_ = &owner; }
  /// With `only_head`, which saves time, the other heads need just be finite.
  [[nodiscard]] Estimates attend(std::span<const std::int32_t> pages, std::size_t position,
                                 const Floats& input, std::optional<std::size_t> only_head = {},
                                 std::span<const ImageSpan> images = {}) const;

 private:
  /// All the KV heads of one position.
  struct Entry {
    Estimates keys;
    Estimates values;
  };

  Attention step_;
  KvTypes types_;
  const ReferenceAttention* owner_ = nullptr;
  std::map<std::int32_t, std::array<Entry, kPageTokens>> pages_;
};

/// One sequence of a GatedDeltaNet. `error` is what a back end's products may be off by, as a share
/// of the scale of a head's values.
class ReferenceDeltaNet {
 public:
  /// The state before position 0.
  explicit ReferenceDeltaNet(const GatedDeltaNet& step);

  /// Takes in the next token, and gives its output.
  Estimates advance(const Floats& input, double error);
  /// In the layout of Backend::save_state.
  [[nodiscard]] Estimates state(double error) const;

 private:
  std::vector<double> convolve(const Floats& input);

  const GatedDeltaNet* step_;
  std::vector<std::vector<double>> matrices_;  // for each value head
  std::vector<Floats> history_;                // the last taps - 1 inputs, oldest first
};

Estimates reference_penalties(const Sampling& sampling, std::span<const TokenId> history,
                              const Floats& logits);

/// The tokens that may follow `position`: one, unless rounding decides. `logits` are penalised.
std::vector<TokenId> reference_sample(const Sampling& sampling, std::int32_t position,
                                      const Floats& logits);

}  // namespace thinbit::test
