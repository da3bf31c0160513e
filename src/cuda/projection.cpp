#include <array>
#include <string>

#include "cuda/gemv_plan.h"
#include "cuda/layout_kernels.h"
#include "cuda/workspace.h"
#include "cuda/tune.h"

namespace thinbit::cuda {
namespace {

/// The part of a projection that one kernel can do.
struct Part {
  Stack stack;
  GemvEpilogue epilogue;
  std::size_t first_output = 0;
  std::size_t first_bias = 0;
};

/// Neighbouring matrices of one layout stay together.
std::vector<Part> split_by_layout(const Projection& projection) {
  const std::vector<Matrix>& matrices = projection.matrices;
  if (projection.epilogue == Epilogue::kSwiGlu) {
    const Matrix& gate = matrices[0];
    const Matrix& up = matrices[1];
    if (gate.type->layout == up.type->layout) {
      return {{{.matrices = matrices, .interleaved = true}, GemvEpilogue::kSwiGlu}};
    }
    return {{{.matrices = {gate}}, GemvEpilogue::kStore},
            {{.matrices = {up}}, GemvEpilogue::kGate, 0, gate.rows}};
  }
  const auto epilogue =
      projection.epilogue == Epilogue::kAdd ? GemvEpilogue::kAdd : GemvEpilogue::kStore;
  std::vector<Part> parts;
  std::size_t row = 0;
  for (const Matrix& matrix : matrices) {
    if (parts.empty() || parts.back().stack.shape().layout != matrix.type->layout) {
      parts.push_back({{}, epilogue, row, row});
    }
    parts.back().stack.matrices.push_back(matrix);
    row += matrix.rows;
  }
  return parts;
}

/// The part's biases in the order of its packed rows, padded as they are.
std::vector<float> packed_bias(const Part& part, std::span<const float> bias) {
  if (bias.empty()) return {};
  std::vector<float> packed(round_up(part.stack.shape().rows, kStripRows));
  for (std::size_t packed_row = 0; packed_row < packed.size(); ++packed_row) {
    auto [matrix, row] = part.stack.source_of(packed_row);
    if (matrix == nullptr) continue;
    for (const Matrix* above = part.stack.matrices.data(); above != matrix; ++above) row += above->rows;
    packed[packed_row] = bias[part.first_bias + row];
  }
  return packed;
}

class ProjectionOperation final : public Operation {
 public:
  ProjectionOperation(Workspace& workspace, const Projection& projection)
      : workspace_(workspace),
        label_(projection.label),
        input_(workspace.buffers[projection.input]),
        output_(workspace.buffers[projection.output]) {
    if (projection.norm) {
      std::vector<float> gain = projection.norm->gain;
      gain.resize(round_up<std::size_t>(gain.size(), 4));  // kernels load four at a time
      gain_ = workspace.gpu.copy_of<float>(gain, "a norm");
      epsilon_ = projection.norm->epsilon;
    }
    for (const Part& part : split_by_layout(projection)) {
      products_.push_back(prepare(workspace, part, projection.bias));
    }
  }

  void enqueue(const Pass& pass) const override {
    for (const Product& product : products_) {
      for (int done = 0; done < pass.rows;) {
        const GemvPlan& plan = product.plans[std::min(pass.rows - done, kGemvMaxTokens) - 1];
        launch(product, plan, pass.first_row + done);
        done += plan.tokens;
      }
    }
  }

 private:
  /// A Part, ready to launch.
  struct Product {
    WeightHandle weights;
    Buffer<float> bias;
    GemvEpilogue epilogue;
    std::size_t first_output;
    int outputs;
    Kernel<GemvParams> single_token;
    Kernel<GemvParams> multi_token;
    std::array<GemvPlan, kGemvMaxTokens> plans;  // by tokens - 1
  };

  static Product prepare(Workspace& workspace, const Part& part, std::span<const float> bias) {
    Gpu& gpu = workspace.gpu;
    const PackedMatrix shape = part.stack.shape();
    Product product{
        .weights = workspace.weights.add(part.stack),
        .bias = gpu.copy_of<float>(packed_bias(part, bias), "a bias"),
        .epilogue = part.epilogue,
        .first_output = part.first_output,
        .outputs = part.stack.interleaved ? static_cast<int>(part.stack.matrices[0].rows) : shape.rows,
        .single_token = layout_kernel<GemvParams>(gpu.modules, "gemv_single", shape.layout),
        .multi_token = layout_kernel<GemvParams>(gpu.modules, "gemv_multi", shape.layout),
    };
    for (int tokens = 1; tokens <= kGemvMaxTokens; ++tokens) {
      product.plans[tokens - 1] = plan_gemv(shape, tokens, gpu.context.traits());
    }
    return product;
  }

  void launch(const Product& product, const GemvPlan& plan, int first_row) const {
    const PackedMatrix& matrix = workspace_.weights[product.weights];
    workspace_.gpu.stream.launch(plan.tokens == 1 ? product.single_token : product.multi_token,
                                 {.label = label_,
                                  .blocks = {plan.blocks},
                                  .threads = (plan.schedule.warps + 1) * kWarpLanes,
                                  .shared_bytes = plan.schedule.shared_bytes,
                                  .bytes_read = matrix.bytes()},
                                 {.tiles = matrix.tiles,
                                  .input = input_.row(first_row),
                                  .gain = gain_.get(),
                                  .bias = product.bias.get(),
                                  .output = output_.row(first_row) + product.first_output,
                                  .input_pitch = input_.pitch,
                                  .output_pitch = output_.pitch,
                                  .outputs = product.outputs,
                                  .columns = matrix.columns,
                                  .strips = matrix.strips(),
                                  .tokens = plan.tokens,
                                  .epsilon = epsilon_,
                                  .epilogue = product.epilogue,
                                  .schedule = plan.schedule,
                                  .experiment = tune("X", 0), .trace = trace_slot(label_)});
  }

  const Workspace& workspace_;
  std::string label_;
  const Activations& input_;
  const Activations& output_;
  Buffer<float> gain_;
  float epsilon_ = 0;
  std::vector<Product> products_;
};

}  // namespace

std::unique_ptr<Operation> make_operation(Workspace& workspace, const Projection& projection) {
  return std::make_unique<ProjectionOperation>(workspace, projection);
}

}  // namespace thinbit::cuda
