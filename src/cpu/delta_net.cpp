#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "cpu/step.h"

namespace thinbit::cpu {
namespace {

using Head = std::array<float, kMaxHeadSize>;

float softplus(float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }

/// Key heads are independent of each other, and each value head belongs to one. So a task takes one
/// key head through all of a sequence's rows, while its state stays in the processor's cache.
class PreparedDeltaNet final : public PreparedStep {
 public:
  PreparedDeltaNet(const GatedDeltaNet& step, const Resources& resources)
      : step_(step),
        first_state_(
            std::exchange(*resources.state_floats, *resources.state_floats + step.state_floats())) {
    run_starts_.reserve(resources.capacity->rows + 1);
  }

  void run(const Pass& pass, Workspace& workspace) override {
    run_starts_.clear();
    for (std::size_t index = 0; index < pass.rows.size(); ++index) {
      if (index == 0 || pass.rows[index].sequence != pass.rows[index - 1].sequence) {
        run_starts_.push_back(index);
      }
    }
    const std::size_t runs = run_starts_.size();
    run_starts_.push_back(pass.rows.size());
    workspace.for_each(runs * step_.key_heads, [&](std::size_t task) {
      const std::size_t run = task / step_.key_heads;
      for (std::size_t index = run_starts_[run]; index < run_starts_[run + 1]; ++index) {
        advance({.input = workspace.row(step_.input, pass.first + index),
                 .output = workspace.row(step_.output, pass.first + index),
                 .state = pass.sequence(pass.rows[index]).state + first_state_,
                 .is_first = pass.rows[index].position == 0},
                task % step_.key_heads, workspace.kernels());
      }
    });
  }

  [[nodiscard]] std::string_view name() const override { return "delta_net"; }

  [[nodiscard]] std::size_t bytes_read(const Pass& /*pass*/) const override {
    return (run_starts_.size() - 1) * step_.state_floats() * sizeof(float);
  }

 private:
  struct Token {
    const float* input;
    float* output;
    float* state;
    bool is_first;
  };

  /// One head's channels after the convolution and SiLU. Their history moves on a position.
  [[nodiscard]] Head convolve(const Token& token, std::size_t head) const {
    const std::size_t channels = step_.channels();
    const std::size_t earlier = step_.taps - 1;
    Head values{};
    for (std::size_t i = 0; i < step_.head_size; ++i) {
      const std::size_t channel = (head * step_.head_size) + i;
      const float* taps = &step_.convolution[channel * step_.taps];
      float* history = token.state + step_.matrix_floats() + channel;
      float newer = token.input[channel];
      float sum = taps[earlier] * newer;
      for (std::size_t tap = earlier; tap-- > 0;) {
        newer = std::exchange(history[tap * channels], newer);
        if (token.is_first) newer = 0;
        sum += taps[tap] * newer;
      }
      values[i] = silu(sum);
    }
    return values;
  }

  [[nodiscard]] Head with_length(Head head, float length) const {
    const std::span values(head.data(), step_.head_size);
    double squares = step_.l2_epsilon;
    for (const double value : values) squares += value * value;
    const auto scale = static_cast<float>(length / std::sqrt(squares));
    for (float& value : values) value *= scale;
    return head;
  }

  void advance(const Token& token, std::size_t key_head, const Kernels& kernels) const {
    const std::size_t size = step_.head_size;
    const Head query =
        with_length(convolve(token, key_head), 1 / std::sqrt(static_cast<float>(size)));
    const Head key = with_length(convolve(token, step_.key_heads + key_head), 1);
    for (std::size_t head = 0; head < step_.value_heads; ++head) {
      if (step_.key_head(head) != key_head) continue;
      float* matrix = token.state + (head * size * size);
      if (token.is_first) std::fill_n(matrix, size * size, 0.0F);
      const Head value = convolve(token, (2 * step_.key_heads) + head);
      const float alpha = token.input[step_.first_alpha() + head] + step_.alpha_bias[head];
      float* output = token.output + (step_.output_head(head) * size);
      kernels.delta_rule({.size = size,
                          .query = query.data(),
                          .key = key.data(),
                          .value = value.data(),
                          .decay = std::exp(step_.decay_rates[head] * softplus(alpha)),
                          .strength = sigmoid(token.input[step_.first_beta() + head])},
                         matrix, output);
      apply_norm(step_.output_norm, output, output);
      const float* gate = token.input + step_.channels() + (head * size);
      for (std::size_t i = 0; i < size; ++i) output[i] *= silu(gate[i]);
    }
  }

  GatedDeltaNet step_;
  std::size_t first_state_;
  std::vector<std::size_t> run_starts_;  // of each sequence's rows in the last pass, and their end
};

}  // namespace

std::unique_ptr<PreparedStep> prepare(const GatedDeltaNet& step, const Resources& resources) {
  return std::make_unique<PreparedDeltaNet>(step, resources);
}

}  // namespace thinbit::cpu
