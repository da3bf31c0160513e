#include "cuda/steps/layer_norm/layer_norm_params.h"
#include "cuda/steps/row_shares.h"
#include "cuda/workspace.h"

namespace thinbit::cuda {
namespace {

class LayerNormOperation final : public Operation {
 public:
  LayerNormOperation(Workspace& workspace, const LayerNorm& step)
      : stream_(workspace.gpu.stream),
        kernel_(workspace.gpu.modules.kernel<LayerNormParams>("layer_norm")) {
    const auto& [input, add, weight, bias, epsilon, output] = step;
    input_ = &workspace.buffers[input];
    added_ = add ? &workspace.buffers[*add] : &absent_;
    output_ = &workspace.buffers[output];
    weight_ = workspace.copy_in_fours(weight, "a norm");
    bias_ = workspace.copy_in_fours(bias, "a norm");
    size_ = static_cast<int>(weight.size());
    epsilon_ = epsilon;
  }

  void enqueue(const Pass& pass) const override {
    stream_.launch(kernel_,
                   {.label = "layer_norm",
                    .blocks = {pass.size()},
                    .threads = RowShares(size_, kLayerNormThreads).threads},
                   {.input = input_->start_of(pass),
                    .added = added_->start_of(pass),
                    .output = output_->start_of(pass),
                    .weight = weight_.get(),
                    .bias = bias_.get(),
                    .input_pitch = input_->pitch,
                    .added_pitch = added_->pitch,
                    .output_pitch = output_->pitch,
                    .size = size_,
                    .epsilon = epsilon_});
  }

 private:
  Stream& stream_;
  Kernel<LayerNormParams> kernel_;
  const Activations absent_{};  // its rows are null
  const Activations* input_;
  const Activations* added_;
  const Activations* output_;
  Buffer<float> weight_;
  Buffer<float> bias_;
  int size_;
  float epsilon_;
};

}  // namespace

std::unique_ptr<Operation> make_operation(Workspace& workspace, const LayerNorm& norm) {
  return std::make_unique<LayerNormOperation>(workspace, norm);
}

}  // namespace thinbit::cuda
