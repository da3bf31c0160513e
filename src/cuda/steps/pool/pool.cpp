#include "cuda/steps/pool/pool_params.h"
#include "cuda/workspace.h"

namespace thinbit::cuda {
namespace {

const char* kernel_of(Pool::Kind kind) {
  using enum Pool::Kind;
  switch (kind) {
    case kMean:
      return "pool_mean";
    case kFirst:
      return "pool_first";
    case kLast:
      return "pool_last";
    case kConcatenate:
      break;
  }
  return "pool_concatenate";
}

class PoolOperation final : public Operation {
 public:
  PoolOperation(Workspace& workspace, const Pool& step) : workspace_(workspace) {
    const auto& [kind, input, size, group, output] = step;
    kernel_ = workspace.gpu.modules.kernel<PoolParams>(kernel_of(kind));
    output_ = &workspace.buffers[output];
    params_ = {.input = workspace.buffers[input].row(0),
               .runs = workspace.runs.on_device().runs,
               .input_pitch = workspace.buffers[input].pitch,
               .output_pitch = output_->pitch,
               .size = static_cast<int>(size),
               .group = static_cast<int>(group)};
  }

  void enqueue(const Pass& pass) const override {
    PoolParams params = params_;
    const int groups = params.group == 0 ? workspace_.runs.count() : pass.size() / params.group;
    if (groups == 0) return;
    params.output = output_->row(pass.size() - groups);
    workspace_.gpu.stream.launch(kernel_,
                                 {.label = "pool",
                                  .blocks = {groups, ceil_div(params.size, kPoolThreads)},
                                  .threads = kPoolThreads},
                                 params);
  }

 private:
  const Workspace& workspace_;
  Kernel<PoolParams> kernel_;
  const Activations* output_;
  PoolParams params_{};
};

}  // namespace

std::unique_ptr<Operation> make_operation(Workspace& workspace, const Pool& pool) {
  return std::make_unique<PoolOperation>(workspace, pool);
}

}  // namespace thinbit::cuda
