#include "cuda/steps/elementwise/elementwise_params.h"
#include "cuda/steps/row_shares.h"
#include "cuda/workspace.h"

namespace thinbit::cuda {
namespace {

const char* kernel_of(Elementwise::Function function) {
  using enum Elementwise::Function;
  switch (function) {
    case kGelu:
      return "elementwise_gelu";
    case kGeluTanh:
      return "elementwise_gelu_tanh";
    case kTanh:
      return "elementwise_tanh";
    case kClamp:
      return "elementwise_clamp";
    case kAffine:
      break;
  }
  return "elementwise_affine";
}

class ElementwiseOperation final : public Operation {
 public:
  ElementwiseOperation(Workspace& workspace, const Elementwise& step)
      : stream_(workspace.gpu.stream) {
    const auto& [function, input, size, least, most, shift, scale, output] = step;
    kernel_ = workspace.gpu.modules.kernel<ElementwiseParams>(kernel_of(function));
    input_ = &workspace.buffers[input];
    output_ = &workspace.buffers[output];
    shift_ = workspace.copy_in_fours(shift, "a shift");
    scale_ = workspace.copy_in_fours(scale, "a scale");
    params_ = {.shift = shift_.get(),
               .scale = scale_.get(),
               .input_pitch = input_->pitch,
               .output_pitch = output_->pitch,
               .size = static_cast<int>(size),
               .least = least,
               .most = most};
  }

  void enqueue(const Pass& pass) const override {
    ElementwiseParams params = params_;
    params.input = input_->start_of(pass);
    params.output = output_->start_of(pass);
    const RowShares shares(params.size, kElementwiseThreads);
    stream_.launch(
        kernel_,
        {.label = "elementwise", .blocks = {pass.size(), shares.count}, .threads = shares.threads},
        params);
  }

 private:
  Stream& stream_;
  Kernel<ElementwiseParams> kernel_;
  const Activations* input_;
  const Activations* output_;
  Buffer<float> shift_;
  Buffer<float> scale_;
  ElementwiseParams params_{};
};

}  // namespace

std::unique_ptr<Operation> make_operation(Workspace& workspace, const Elementwise& elementwise) {
  return std::make_unique<ElementwiseOperation>(workspace, elementwise);
}

}  // namespace thinbit::cuda
