#include <algorithm>
#include <optional>
#include <string>

#include "cuda/matmul.h"
#include "cuda/operation.h"
#include "cuda/projection_parts.h"
#include "cuda/workspace.h"

namespace thinbit::cuda {
namespace {

static_assert(kGemmMaxSplitTasks <= kArrivalCounters);

class ProjectionOperation final : public Operation {
 public:
  ProjectionOperation(Workspace& workspace, const Projection& projection)
      : workspace_(workspace),
        label_(projection.label),
        input_(workspace.buffers[projection.input]),
        output_(workspace.buffers[projection.output]) {
    Gpu& gpu = workspace.gpu;
    if (projection.norm) {
      std::vector<float> gain = projection.norm->gain;
      gain.resize(round_up<std::size_t>(gain.size(), 4));
      gain_ = gpu.copy_of<float>(gain, "a norm");
      epsilon_ = projection.norm->epsilon;
    }
    for (const ProjectionPart& part : split_by_layout(projection)) {
      const PackedMatrix shape = part.stack.shape();
      parts_.push_back({.weights = workspace.weights.add(part.stack),
                        .bias = gpu.copy_of<float>(part.packed_bias(projection.bias), "a bias"),
                        .epilogue = part.epilogue,
                        .first_output = part.first_output,
                        .outputs = part.outputs(),
                        .gemv = Gemv(gpu, shape)});
      if (workspace.capacity.rows > kGemvMaxTokens) parts_.back().gemm.emplace(gpu, shape.layout);
    }
  }

  void enqueue(const Pass& pass) const override {
    GemmScratch scratch{workspace_.scratch.get(), workspace_.arrivals.get()};
    for (const BoundPart& part : parts_) {
      const PackedMatrix& matrix = workspace_.weights[part.weights];
      const Product product{
          .label = label_,
          .matrix = matrix,
          .input = {input_.start_of(pass), gain_.get(), input_.pitch, matrix.columns, epsilon_},
          .output = {output_.start_of(pass) + part.first_output, part.bias.get(), output_.pitch,
                     part.outputs, part.epilogue},
          .tokens = pass.size()};
      if (part.gemm && pass.size() > kGemvMaxTokens) {
        part.gemm->launch(workspace_.gpu.stream, product, scratch);
      } else {
        part.gemv.launch(workspace_.gpu.stream, product);
      }
    }
  }

 private:
  struct BoundPart {
    WeightHandle weights;
    Buffer<float> bias;
    FusedEpilogue epilogue;
    std::size_t first_output;
    int outputs;
    Gemv gemv;
    std::optional<Gemm> gemm;  // its kernels are loaded only if a batch can need them
  };

  const Workspace& workspace_;
  std::string label_;
  const Activations& input_;
  const Activations& output_;
  Buffer<float> gain_;
  float epsilon_ = 0;
  std::vector<BoundPart> parts_;
};

}  // namespace

std::unique_ptr<Operation> make_operation(Workspace& workspace, const Projection& projection) {
  return std::make_unique<ProjectionOperation>(workspace, projection);
}

std::size_t scratch_bytes(const Projection& projection, std::size_t rows) {
  std::size_t bytes = 0;
  if (rows <= kGemvMaxTokens) return bytes;
  for (const ProjectionPart& part : split_by_layout(projection)) {
    bytes = std::max(bytes, GemmScratch::bytes_for(part.stack.shape(), static_cast<int>(rows)));
  }
  return bytes;
}

}  // namespace thinbit::cuda
