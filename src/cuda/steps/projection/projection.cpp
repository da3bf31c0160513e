#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <string>
#include <utility>

#include "cuda/offload/offloader.h"
#include "cuda/steps/operation.h"
#include "cuda/steps/projection/matmul.h"
#include "cuda/steps/projection/projection_parts.h"
#include "cuda/workspace.h"

namespace thinbit::cuda {
namespace {

static_assert(kGemmMaxSplitTasks <= kArrivalCounters);

class ProjectionOperation final : public Operation {
 public:
  ProjectionOperation(Workspace& workspace, const Projection& projection)
      : workspace_(workspace),
        input_(workspace.buffers[projection.input]),
        output_(workspace.buffers[projection.output]) {
    const auto& [label, input, norm, rotation, rotated_matrices, matrices, bias, epilogue,
                 activation, precise, output] = projection;
    Gpu& gpu = workspace.gpu;
    label_ = label;
    columns_ = static_cast<int>(matrices.front().columns);
    activation_ = activation;
    routes_ = precise;
    if (norm) {
      norm_weight_ = workspace.weight_of(*norm);
      epsilon_ = norm->epsilon;
    }
    if (rotation) {
      signs_ = workspace.signs_of(*rotation);
      rotation_block_ = static_cast<int>(rotation->block);
    }
    const std::vector<ProjectionPart> parts = split_by_layout(projection, workspace.capacity.base3);
    if (workspace.capacity.offload.holds(projection))
      in_host_ = &workspace.offloader->add(projection, parts);
    for (const ProjectionPart& part : parts) {
      const PackedMatrix shape = part.stack.shape();
      parts_.push_back(
          {.weights = in_host_ != nullptr ? WeightHandle{} : workspace.weights.add(part.stack),
           .bias = gpu.copy_of<float>(part.packed_bias(bias), "a bias"),
           .epilogue = part.epilogue,
           .first_output = part.first_output,
           .outputs = part.outputs(),
           .rotated = part.rotated});
      BoundPart& bound = parts_.back();
      if (precise && !shape.layout.is_integer()) {
        bound.precise.emplace(gpu);
        continue;
      }
      if (shape.layout.is_integer() || !part.rotated) bound.gemv.emplace(gpu, shape, part.rotated);
      if (bound.gemv &&
          std::cmp_less_equal(workspace.capacity.rows, gemv_most_tokens(shape.layout)))
        continue;
      bound.gemm.emplace(gpu, shape.layout);
      bound.rows = shape.rows;
      for (int tokens = kGemmNarrowTokens; GemmPlan& plan : bound.small_plans) {
        plan = plan_gemm(shape, tokens, gpu.context.traits(),
                         part.epilogue == FusedEpilogue::kGlu ? 2 : 1);
        tokens *= 2;
      }
    }
    ends_skinny_ = in_host_ == nullptr && parts_.front().rotated && parts_.front().gemv &&
                   !parts_.back().rotated && is_skinny(parts.back().stack.shape());
  }

  void announce(int rows) const override {
    if (in_host_ != nullptr) in_host_->announce(rows);
  }

  void enqueue(const Pass& pass) const override {
    MatmulScratch scratch(workspace_, pass.size(), columns_);
    scratch.fused = pass.tiled_input;
    std::span<const BoundPart> parts = parts_;
    SkinnyGemv skinny{};
    if (pass.size() <= kGemmNarrowTokens && ends_skinny_) {
      const Matmul last = matmul_of(parts.back(), pass);
      skinny = {last.matrix, last.output};
      parts = parts.first(parts.size() - 1);
    }
    if (in_host_ != nullptr) in_host_->begin(matmul_of(parts.front(), pass).input, pass.size());
    for (const BoundPart& part : parts) {
      const Matmul matmul = matmul_of(part, pass);
      if (matmul.matrix.rows == 0) continue;
      if (part.precise) {
        part.precise->launch(matmul, scratch.stream);
      } else if (part.gemv && part.suits_gemv(matmul)) {
        part.gemv->launch(matmul, scratch, std::exchange(skinny, {}));
      } else if (const GemmPlan* plan = part.small_plan(matmul); plan != nullptr && part.gemm) {
        part.gemm->launch(matmul, *plan, scratch, std::exchange(skinny, {}));
      } else if (part.gemm) {
        part.gemm->launch(matmul, scratch, std::exchange(skinny, {}));
      }
    }
    if (in_host_ != nullptr) in_host_->end(output_.start_of(pass), output_.pitch, pass.size());
  }

  [[nodiscard]] std::optional<TilingRequest> tiling_request(const Pass& pass) const override {
    const BoundPart& part = parts_.front();
    if (in_host_ != nullptr || part.rotated) return std::nullopt;
    const Matmul matmul = matmul_of(part, pass);
    const GemmPlan* plan = part.small_plan(matmul);
    if (plan == nullptr || plan->input_kind == InputKind::kHalf) return std::nullopt;
    return TilingRequest{input_.start_of(pass),
                         columns_,
                         {.norm_weight = norm_weight_,
                          .column_tiles = ceil_div(columns_, kTileColumns),
                          .form = plan->input_form(matmul.matrix.layout)}};
  }

  [[nodiscard]] bool can_tile(const Pass& pass, const TilingRequest& request) const override {
    if (in_host_ != nullptr || parts_.size() > 1) return false;
    const Matmul matmul = matmul_of(parts_.front(), pass);
    return parts_.front().small_plan(matmul) != nullptr &&
           matmul.output.epilogue != FusedEpilogue::kGate &&
           request.is_for(matmul.output.values, matmul.output.count);
  }

  [[nodiscard]] bool routes() const override { return routes_; }

  [[nodiscard]] std::optional<BoundStep> bound_step() const override {
    // Rotated parts lead, so the first has all of the input's settings.
    BoundProjection bound{matmul_of(parts_.front(), {}).input, output_.row(0), output_.pitch};
    for (const BoundPart& part : parts_) {
      bound.matrices.push_back({workspace_.weights[part.weights], part.bias.get(), part.epilogue,
                                static_cast<int>(part.first_output), part.outputs, part.rotated,
                                activation_});
    }
    bound.routes = routes_;
    return bound;
  }

 private:
  struct BoundPart {
    WeightHandle weights;
    Buffer<float> bias;
    FusedEpilogue epilogue;
    std::size_t first_output;
    int outputs;
    bool rotated;
    std::optional<Gemv> gemv;  // which cannot rotate floats
    std::optional<Gemm> gemm;  // its kernels are loaded only if a batch can need them
    std::optional<PreciseMatmul> precise;
    int rows = 0;
    std::array<GemmPlan, 3> small_plans{};  // for all those rows, by 8, 16 and 32 tokens

    [[nodiscard]] bool suits_gemv(const Matmul& matmul) const {
      return gemv && matmul.tokens <= gemv_most_tokens(matmul.matrix.layout);
    }

    /// Null unless the matmul is a GEMM with one of those plans.
    [[nodiscard]] const GemmPlan* small_plan(const Matmul& matmul) const {
      static_assert(kMostFusedTokens == 4 * kGemmNarrowTokens);
      if (!gemm || matmul.matrix.rows != rows || matmul.tokens > kMostFusedTokens ||
          suits_gemv(matmul)) {
        return nullptr;
      }
      const auto tiles = static_cast<unsigned>(matmul.tokens - 1) / kGemmNarrowTokens;
      return &small_plans[std::bit_width(tiles)];
    }
  };

  [[nodiscard]] Matmul matmul_of(const BoundPart& part, const Pass& pass) const {
    auto [matrix, outputs] =
        in_host_ != nullptr ? in_host_->gpu_share(&part - parts_.data(), pass.size())
                            : HostProjection::Share{workspace_.weights[part.weights], part.outputs};
    if (output_.only_outputs && parts_.size() == 1 && pass.vocabulary < outputs)
      matrix.rows = outputs = pass.vocabulary;
    return {.label = label_,
            .matrix = matrix,
            .input = {.values = input_.start_of(pass),
                      .norm_weight = norm_weight_,
                      .signs = part.rotated ? signs_ : nullptr,
                      .rotation_block = part.rotated ? rotation_block_ : 0,
                      .pitch = input_.pitch,
                      .columns = columns_,
                      .epsilon = epsilon_},
            .output = {output_.start_of(pass) + part.first_output, part.bias.get(), output_.pitch,
                       outputs, part.epilogue, activation_},
            .tokens = pass.size(),
            .tiled_output = pass.tiled_output};
  }

  const Workspace& workspace_;
  std::string label_;
  const Activations& input_;
  const Activations& output_;
  int columns_;
  Activation activation_;
  bool routes_;
  const float* norm_weight_ = nullptr;
  float epsilon_ = 0;
  const float* signs_ = nullptr;
  int rotation_block_ = 0;
  std::vector<BoundPart> parts_;
  HostProjection* in_host_ = nullptr;
  bool ends_skinny_ = false;  // whether the last part can go with the first as a SkinnyGemv
};

}  // namespace

std::unique_ptr<Operation> make_operation(Workspace& workspace, const Projection& projection) {
  return std::make_unique<ProjectionOperation>(workspace, projection);
}

std::size_t scratch_bytes(const Projection& projection, std::size_t rows) {
  std::size_t bytes = 0;
  for (const ProjectionPart& part : split_by_layout(projection, /*base3=*/false)) {
    bytes = std::max(bytes, MatmulScratch::bytes_for(part.stack.shape(), static_cast<int>(rows)));
  }
  return bytes;
}

}  // namespace thinbit::cuda
