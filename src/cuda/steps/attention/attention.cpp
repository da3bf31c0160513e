#include <algorithm>
#include <numbers>

#include "base/error.h"
#include "cuda/steps/attention/decode_attention_plan.h"
#include "cuda/steps/attention/flash_plan.h"
#include "cuda/steps/operation.h"
#include "cuda/steps/row_runs.h"
#include "cuda/workspace.h"

namespace thinbit::cuda {
namespace {

/// A shorter run has too few queries for flash attention, and gains more from a split context.
constexpr int kShortestFlashRun = 9;
static_assert(kShortestFlashRun > kMaxDrafts + 1,
              "one graph checks drafts however they are grouped");
static_assert(kMaxSplitBlocks <= kArrivalCounters);

int width_of(const Attention& attention) {
  return head_width(static_cast<int>(attention.head_size));
}

/// From radians to turns.
std::vector<double> turns_of(std::vector<double> turns) {
  for (double& each : turns) each /= 2 * std::numbers::pi;
  return turns;
}

std::vector<float> in_base_2(std::vector<float> scores) {
  for (float& score : scores) score *= std::numbers::log2e_v<float>;
  return scores;
}

HeadColumns columns_of(const Attention& attention) {
  const bool gated = attention.gates != Attention::Gates::kNone;
  return {static_cast<int>(attention.query_stride()), static_cast<int>(attention.first_key()),
          static_cast<int>(attention.first_value()),
          gated ? static_cast<int>(attention.first_gate()) : 0};
}

class AttentionOperation final : public Operation {
 public:
  AttentionOperation(Workspace& workspace, const Attention& attention)
      : workspace_(workspace),
        width_(width_of(attention)),
        group_(static_cast<int>(attention.heads / attention.kv_heads)) {
    const auto& [input, heads, kv_heads, head_size, query_norm, key_norm, value_norm, rope, scale,
                 temperature, window, sinks, gates, kv_source, sees_whole_images, cache, output] =
        attention;
    const auto& [pairing, frequencies, mscale, axes] = rope;
    Gpu& gpu = workspace.gpu;
    const KvTypes types = workspace.capacity.kv_types;
    const bool quantized = KvPages{.types = types}.quantized();
    const std::string variant = fmt::format("{}{}", quantized ? "quantized_" : "", width_);
    scatter_ = gpu.modules.kernel<ScatterParams>(fmt::format("kv_scatter_{}", width_));
    decode_ = gpu.modules.kernel<DecodeAttentionParams>(fmt::format("decode_attention_{}", width_));
    flash_ = gpu.modules.kernel<FlashAttentionParams>("flash_attention_" + variant);

    turns_ = gpu.copy_of<double>(turns_of(frequencies), "RoPE frequencies");
    axes_ = gpu.copy_of<std::uint8_t>(axes, "M-RoPE's axes");
    sees_whole_images_ = sees_whole_images;
    sinks_ = gpu.copy_of<float>(in_base_2(sinks), "attention sinks");
    const KvMemory& memory = workspace.kv_caches.at(cache);

    step_ = {.sequences = memory.in_window_pool ? workspace.window_sequences : workspace.sequences,
             .cache = {memory.page(0), types},
             .input = workspace.buffers[input].row(0),
             .output = workspace.buffers[output].row(0),
             .turns = turns_.get(),
             .axes = axes_.get(),
             .places = workspace.places.get(),
             .sinks = sinks_.get(),
             .columns = columns_of(attention),
             .input_pitch = workspace.buffers[input].pitch,
             .output_pitch = workspace.buffers[output].pitch,
             .heads = static_cast<int>(heads),
             .kv_heads = static_cast<int>(kv_heads),
             .head_size = static_cast<int>(head_size),
             .rotated_pairs = static_cast<int>(frequencies.size()),
             .window = static_cast<int>(window),
             .mscale = mscale,
             .scale = scale.value_or(0),
             .temperature = temperature,
             .adjacent_pairs = pairing == Rope::Pairing::kAdjacent,
             .shares_cache = !attention.owns_cache()};
    for (std::size_t role = 0; const auto* norm : {&query_norm, &key_norm, &value_norm}) {
      if (*norm) {
        step_.norm_weights[role] = workspace.weight_of(**norm);
        step_.norm_epsilons[role] = (*norm)->epsilon;
      }
      ++role;
    }
  }

  void enqueue(const Pass& pass) const override {
    if (pass.one_row_per_sequence) return decode(pass, {0, pass.size()});

    // Only flash attention lets a row see later ones, and a row that has any is in a run with them.
    const int shortest = sees_ahead(pass) ? 2 : kShortestFlashRun;
    bool has_runs = false;
    split_into_runs(
        pass.rows, shortest, [&](RowRun /*run*/) { has_runs = true; }, [](RowRun /*rows*/) {});
    if (has_runs || !step_.shares_cache) scatter(pass, has_runs);
    // Flash attention goes first, since decoding overwrites its queries in scratch memory.
    launch_by_runs(
        pass.rows, shortest, [&](std::span<const RowRun> runs) { flash(pass, runs); },
        [&](RowRun rows) { decode(pass, rows); });
  }

  [[nodiscard]] bool can_tile(const Pass& pass, const TilingRequest& request) const override {
    return (pass.one_row_per_sequence || pass.verifies_drafts) && !sees_ahead(pass) &&
           request.has_whole_tiles() && step_.head_size % kBlockColumns == 0 &&
           request.target.norm_weight == nullptr &&
           request.is_for(step_.output_head(pass.first_row, 0), step_.heads * step_.head_size);
  }

  [[nodiscard]] std::optional<BoundStep> bound_step() const override { return step_; }

 private:
  [[nodiscard]] Stream& stream() const { return workspace_.gpu.stream; }
  [[nodiscard]] int multiprocessors() const {
    return workspace_.gpu.context.traits().multiprocessors;
  }
  [[nodiscard]] std::uint16_t* queries() const {
    return reinterpret_cast<std::uint16_t*>(workspace_.scratch.get());
  }

  [[nodiscard]] bool sees_ahead(const Pass& pass) const {
    return sees_whole_images_ && pass.has_images;
  }

  /// Bytes of the cache that `row` attends to.
  [[nodiscard]] std::size_t context_bytes(Row row) const {
    return static_cast<std::size_t>(step_.visible(row.position)) * step_.kv_heads *
           step_.cache.position_bytes(width_);
  }

  void scatter(const Pass& pass, bool with_queries) const {
    // Few rows are spread over more blocks, each with one round of heads.
    const int heads = with_queries ? step_.heads : step_.kv_heads;
    const int row_blocks =
        std::min(ceil_div(heads, kScatterWarps), ceil_div(2 * multiprocessors(), pass.size()));
    stream().launch(scatter_,
                    {.label = "kv_scatter",
                     .blocks = {pass.size(), row_blocks},
                     .threads = kScatterWarps * kWarpLanes},
                    {.step = step_,
                     .queries = with_queries ? queries() : nullptr,
                     .first_row = pass.first_row});
  }

  void flash(const Pass& pass, std::span<const RowRun> runs) const {
    FlashAttentionParams params{
        .step = step_, .queries = queries(), .sees_whole_images = sees_ahead(pass)};
    const FlashPlan plan = plan_flash_attention(step_.head_size, step_.cache.quantized(),
                                                stream().device().has_wgmma());
    Launch launch{.label = "attention (flash)",
                  .blocks = {step_.kv_heads, 0},
                  .threads = plan.threads,
                  .shared_bytes = plan.shared_bytes};
    for (RowRun* in_batch = params.runs; const RowRun& run : runs) {
      *in_batch++ = {pass.first_row + run.first, run.count};
      launch.blocks.y += ceil_div(run.count * group_, plan.queries);
      launch.bytes_read += context_bytes(pass.rows[run.first + run.count - 1]);
    }
    stream().launch(flash_, launch, params);
  }

  void decode(const Pass& pass, RowRun rows) const {
    Launch launch = plan_decode_attention(step_, rows.count, workspace_.gpu.context.traits());
    for (const Row& row : pass.rows.subspan(rows.first, rows.count))
      launch.bytes_read += context_bytes(row);
    stream().launch(decode_, launch,
                    {.step = step_,
                     .partials = reinterpret_cast<float*>(workspace_.scratch.get()),
                     .arrivals = workspace_.arrivals.get(),
                     .first_row = pass.first_row + rows.first,
                     .stores_kv = pass.one_row_per_sequence && !step_.shares_cache,
                     .tiled_output = pass.tiled_output});
  }

  const Workspace& workspace_;
  int width_;
  int group_;  // query heads for each KV head
  Kernel<ScatterParams> scatter_;
  Kernel<DecodeAttentionParams> decode_;
  Kernel<FlashAttentionParams> flash_;
  Buffer<double> turns_;
  Buffer<std::uint8_t> axes_;
  Buffer<float> sinks_;
  bool sees_whole_images_;
  AttentionStep step_{};
};

}  // namespace

std::unique_ptr<Operation> make_operation(Workspace& workspace, const Attention& attention) {
  return std::make_unique<AttentionOperation>(workspace, attention);
}

std::size_t scratch_bytes(const Attention& attention, std::size_t rows) {
  const int width = width_of(attention);
  return std::max(rows * attention.heads * width * sizeof(std::uint16_t),
                  split_partial_bytes(width));
}

std::size_t kv_page_bytes(const KvCache& cache, KvTypes types) {
  const auto [kv_heads, head_size, window] = cache;
  return kPageTokens * kv_heads *
         KvPages{.types = types}.position_bytes(head_width(static_cast<int>(head_size)));
}

}  // namespace thinbit::cuda
