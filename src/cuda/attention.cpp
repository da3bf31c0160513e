#include <algorithm>
#include <numbers>

#include "base/error.h"
#include "cuda/kernels/attention_params.h"
#include "cuda/workspace.h"
#include "cuda/tune.h"

namespace thinbit::cuda {
namespace {

std::vector<double> turns_of(const Rope& rope) {
  std::vector<double> turns = rope.frequencies;
  for (double& each : turns) each /= 2 * std::numbers::pi;
  return turns;
}

class AttentionOperation final : public Operation {
 public:
  AttentionOperation(Workspace& workspace, const Attention& attention)
      : workspace_(workspace),
        width_(head_width(static_cast<int>(attention.head_size))),
        position_halves_(attention.kv_heads * 2 * width_) {
    Gpu& gpu = workspace.gpu;
    const int kv_heads = static_cast<int>(attention.kv_heads);
    const int group = static_cast<int>(attention.heads) / kv_heads;
    teams_ = kv_heads * ceil_div(group, kTeamHeads);
    team_heads_ = std::min(group, kTeamHeads);
    store_kv_ = gpu.modules.kernel<AttentionParams>(fmt::format("store_kv_{}", width_));
    attend_ = gpu.modules.kernel<AttentionParams>(fmt::format("attend_{}", width_ + tune("FAT", 0)));

    const std::size_t cache_halves = workspace.capacity.pages * kPageTokens * position_halves_;
    cache_ = gpu.device.take<std::uint16_t>(cache_halves, "a layer's KV cache (lower -c)");
    workspace.kv_bytes += cache_halves * sizeof(std::uint16_t);
    workspace.scratch_floats =
        std::max(workspace.scratch_floats,
                 workspace.max_rows * attention.heads * splits(1) * partial_floats(width_));
    arrivals_ = gpu.zeros<unsigned>(workspace.max_rows * teams_, "attention counters");
    turns_ = gpu.copy_of<double>(turns_of(attention.rope), "RoPE frequencies");
    const auto head_norm = [&](const std::optional<RmsNorm>& norm, Buffer<float>& gain) {
      if (!norm) return HeadNorm{};
      gain = gpu.copy_of<float>(norm->gain, "a norm");
      return HeadNorm{gain.get(), norm->epsilon};
    };

    const Activations& input = workspace.buffers[attention.input];
    const Activations& output = workspace.buffers[attention.output];
    params_ = {.sequences = workspace.sequences,
               .input = input.row(0),
               .output = output.row(0),
               .cache = cache_.get(),
               .turns = turns_.get(),
               .query_norm = head_norm(attention.query_norm, query_gain_),
               .key_norm = head_norm(attention.key_norm, key_gain_),
               .arrivals = arrivals_.get(),
               .input_pitch = input.pitch,
               .output_pitch = output.pitch,
               .heads = static_cast<int>(attention.heads),
               .kv_heads = kv_heads,
               .head_size = static_cast<int>(attention.head_size),
               .rotated_pairs = static_cast<int>(attention.rope.frequencies.size()),
               .min_split_positions = tune("SPLIT", 2) * kSweepPositions,
               .magnitude = attention.rope.magnitude,
               .adjacent_pairs = attention.rope.pairing == Rope::Pairing::kAdjacent,
               .experiment = tune("X", 0)};
  }

  void enqueue(const Pass& pass) const override {
    Stream& stream = workspace_.gpu.stream;
    AttentionParams params = params_;
    params.partials = workspace_.scratch.get();
    params.trace = trace_slot("attention");  // TUNE
    params.attend_stores_kv = pass.one_row_per_sequence;
    if (!params.attend_stores_kv) {
      stream.launch(store_kv_,
                    {.label = "store_kv", .blocks = {params.kv_heads, pass.rows}, .threads = 2 * kWarpLanes},
                    params);
    }
    const int partials = kAttentionWarps * team_heads_ * partial_floats(width_);
    stream.launch(attend_,
                  {.label = "attention",
                   .blocks = {teams_, splits(pass.rows), pass.rows},
                   .threads = kAttentionWarps * kWarpLanes,
                   .shared_bytes = partials * static_cast<int>(sizeof(float)),
                   .bytes_read = pass.attended_positions * position_halves_ * sizeof(std::uint16_t)},
                  params);
  }

 private:
  /// Enough to give every multiprocessor a block, if the context can get that long.
  [[nodiscard]] int splits(int rows) const {
    const int sweeps = ceil_div(workspace_.sequences.context, kSweepPositions);
    const int multiprocessors = workspace_.gpu.context.traits().multiprocessors;
    return std::max(1, std::min({multiprocessors / (teams_ * rows), sweeps, kMaxSplits}));
  }

  const Workspace& workspace_;
  int width_;
  std::size_t position_halves_;
  int teams_ = 0;
  int team_heads_ = 0;
  Kernel<AttentionParams> store_kv_;
  Kernel<AttentionParams> attend_;
  Buffer<std::uint16_t> cache_;
  Buffer<unsigned> arrivals_;
  Buffer<double> turns_;
  Buffer<float> query_gain_;
  Buffer<float> key_gain_;
  AttentionParams params_{};
};

}  // namespace

std::unique_ptr<Operation> make_operation(Workspace& workspace, const Attention& attention) {
  return std::make_unique<AttentionOperation>(workspace, attention);
}

}  // namespace thinbit::cuda
