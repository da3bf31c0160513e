#include <string>

#include "cuda/steps/combine/combine_params.h"
#include "cuda/steps/row_shares.h"
#include "cuda/workspace.h"

namespace thinbit::cuda {
namespace {

class CombineOperation final : public Operation {
 public:
  CombineOperation(Workspace& workspace, const Combine& step)
      : workspace_(workspace), kernel_(workspace.gpu.modules.kernel<CombineParams>("combine")) {
    const auto& [label, input, size, norm, soft_cap, times, add, scale, offset, gate, activation,
                 output] = step;
    label_ = label;
    offset_ = static_cast<int>(offset);
    input_ = &workspace.buffers[input];
    added_ = add ? &workspace.buffers[*add] : &absent_;
    gate_ = gate ? &workspace.buffers[*gate] : &absent_;
    output_ = &workspace.buffers[output];
    rule_ = {.norm_weight = norm ? workspace.weight_of(*norm) : nullptr,
             .size = static_cast<int>(size),
             .epsilon = norm ? norm->epsilon : 0,
             .formula = {soft_cap, times, scale},
             .activation = activation};
  }

  void enqueue(const Pass& pass) const override {
    const RowShares shares(rule_.size, kCombineThreads);
    workspace_.gpu.stream.launch(
        kernel_,
        {.label = label_,
         .blocks = {rule_.norm_weight != nullptr ? 1 : shares.count, pass.size()},
         .threads = shares.threads},
        {.input = input_->start_of(pass) + offset_,
         .added = added_ != &absent_ ? added_->start_of(pass) + offset_ : nullptr,
         .gate = gate_->start_of(pass),
         .output = output_->start_of(pass),
         .input_pitch = input_->pitch,
         .added_pitch = added_->pitch,
         .gate_pitch = gate_->pitch,
         .output_pitch = output_->pitch,
         .rule = rule_,
         .tiled_output = pass.tiled_output});
  }

  [[nodiscard]] bool can_tile(const Pass& pass, const TilingRequest& request) const override {
    return rule_.formula.soft_cap == 0 && gate_ == &absent_ && request.has_whole_tiles() &&
           request.is_for(output_->start_of(pass), rule_.size);
  }

  [[nodiscard]] std::optional<BoundStep> bound_step() const override {
    return BoundCombine{input_->bound(),  added_->bound(), gate_->bound(),
                        output_->bound(), offset_,         rule_};
  }

 private:
  const Workspace& workspace_;
  Kernel<CombineParams> kernel_;
  std::string label_;
  const Activations absent_{};  // its rows are null
  const Activations* input_;
  const Activations* added_;
  const Activations* gate_;
  const Activations* output_;
  int offset_;
  CombineRule rule_{};
};

}  // namespace

std::unique_ptr<Operation> make_operation(Workspace& workspace, const Combine& combine) {
  return std::make_unique<CombineOperation>(workspace, combine);
}

}  // namespace thinbit::cuda
