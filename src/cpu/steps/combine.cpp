#include "cpu/steps/activations.h"
#include "cpu/steps/step.h"

namespace thinbit::cpu {
namespace {

class PreparedCombine final : public PreparedStep {
 public:
  explicit PreparedCombine(const Combine& step) : PreparedStep(step.label), step_(step) {}

  void run(const Pass& pass, Workspace& workspace) override {
    workspace.for_each(pass.rows.size(), [&](std::size_t index) {
      const auto& [label, input, size, norm, soft_cap, times, add, scale, offset, gate, activation,
                   output] = step_;
      const CombineFormula formula{soft_cap, times, scale};
      const float* x = workspace.row(input, pass.first, index) + offset;
      const float* added = add ? workspace.row(*add, pass.first, index) + offset : nullptr;
      const float* gates = gate ? workspace.row(*gate, pass.first, index) : nullptr;
      float* y = workspace.row(output, pass.first, index);
      const float factor = norm ? inverse_rms(*norm, x) : 1;
      for (std::size_t i = 0; i < size; ++i) {
        const float sum =
            formula(norm ? x[i] * factor * norm->weight[i] : x[i], add ? added[i] : 0);
        y[i] = gate ? gated(activation, gates[i], sum) : sum;
      }
    });
  }

  [[nodiscard]] std::size_t bytes_read(const Pass& /*pass*/) const override { return 0; }

 private:
  Combine step_;
};

}  // namespace

std::unique_ptr<PreparedStep> prepare(const Combine& step, const Resources& /*resources*/) {
  return std::make_unique<PreparedCombine>(step);
}

}  // namespace thinbit::cpu
