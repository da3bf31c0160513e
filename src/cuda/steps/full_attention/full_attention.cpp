#include <numeric>

#include "base/error.h"
#include "cuda/steps/attention/flash_plan.h"
#include "cuda/steps/full_attention/full_attention_params.h"
#include "cuda/workspace.h"

namespace thinbit::cuda {
namespace {

constexpr int kLeastStagingThreads = 128;

HeadSource source_of(Workspace& workspace, const FullAttention::Heads& heads) {
  const auto& [buffer, offset, norm] = heads;
  return {.values = workspace.buffers[buffer].row(0) + offset,
          .norm_weight = norm ? workspace.weight_of(*norm) : nullptr,
          .pitch = workspace.buffers[buffer].pitch,
          .epsilon = norm ? norm->epsilon : 0};
}

class FullAttentionOperation final : public Operation {
 public:
  FullAttentionOperation(Workspace& workspace, const FullAttention& step)
      : stream_(workspace.gpu.stream) {
    const auto& [queries, keys, values, heads, head_size, scale, turns, rope_parts, output] = step;
    if (head_size % 2 != 0)
      fail("the GPU has no attention for heads of {}, an odd size: use --device cpu", head_size);
    const int size = static_cast<int>(head_size);
    const int width = full_head_width(size);
    const StagedHeads staged{reinterpret_cast<std::uint16_t*>(workspace.scratch.get()),
                             static_cast<int>(heads)};
    stage_ = workspace.gpu.modules.kernel<StageHeadsParams>("stage_heads");
    stage_params_ = {.sources = {source_of(workspace, queries), source_of(workspace, keys),
                                 source_of(workspace, values)},
                     .staged = staged,
                     .turns = turns ? workspace.buffers[*turns].row(0) : nullptr,
                     .turns_pitch = turns ? workspace.buffers[*turns].pitch : 0,
                     .rope_pairs = static_cast<int>(head_size / rope_parts / 2),
                     .head_size = size,
                     .width = width,
                     .scale = scale};
    attend_ =
        workspace.gpu.modules.kernel<FullAttentionParams>(fmt::format("full_attention_{}", width));
    attend_params_ = {.staged = staged,
                      .runs = workspace.runs.on_device(),
                      .output = workspace.buffers[output].row(0),
                      .output_pitch = workspace.buffers[output].pitch,
                      .head_size = size};
    plan_ = plan_flash_attention(size, /*quantized=*/false, stream_.device().has_wgmma());
  }

  void enqueue(const Pass& pass) const override {
    StageHeadsParams stage = stage_params_;
    FullAttentionParams attend = attend_params_;
    stage.staged.rows = attend.staged.rows = pass.size();
    const int heads = stage.staged.heads;
    stream_.launch(
        stage_,
        {.label = "stage_heads",
         .blocks = {stage.staged.padded_rows()},
         .threads = round_up(kLeastStagingThreads, std::lcm(stage.width / 2, kWarpLanes)),
         .shared_bytes = kHeadRoles * heads * static_cast<int>(sizeof(float))},
        stage);
    stream_.launch(attend_,
                   {.label = "full_attention",
                    .blocks = {heads, ceil_div(pass.size(), plan_.queries)},
                    .threads = plan_.threads,
                    .shared_bytes = plan_.shared_bytes},
                   attend);
  }

 private:
  Stream& stream_;
  Kernel<StageHeadsParams> stage_;
  StageHeadsParams stage_params_{};
  Kernel<FullAttentionParams> attend_;
  FullAttentionParams attend_params_{};
  FlashPlan plan_{};
};

}  // namespace

std::unique_ptr<Operation> make_operation(Workspace& workspace, const FullAttention& attention) {
  return std::make_unique<FullAttentionOperation>(workspace, attention);
}

std::size_t scratch_bytes(const FullAttention& attention, std::size_t rows) {
  return kHeadRoles * attention.heads * (rows + kStagedPadding) *
         full_head_width(static_cast<int>(attention.head_size)) * sizeof(std::uint16_t);
}

}  // namespace thinbit::cuda
