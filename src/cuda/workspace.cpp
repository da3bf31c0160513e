#include "cuda/workspace.h"

#include <algorithm>
#include <utility>

#include "cuda/graph_buckets.h"
#include "cuda/memory_needs.h"
#include "cuda/steps/fused_tiling.h"
#include "cuda/steps/projection/gemv/gemv_params.h"

namespace thinbit::cuda {

void Activations::upload_rows(Stream& stream, std::size_t first, std::size_t width,
                              std::span<const float> values) const {
  if (std::cmp_equal(width, pitch)) return stream.upload(row(first), values);
  const std::size_t rows = values.size() / width;
  std::vector<float> padded(rows * pitch);
  for (std::size_t i = 0; i < rows; ++i) std::copy_n(&values[i * width], width, &padded[i * pitch]);
  stream.upload(row(first), padded);
}

void Activations::download_rows(Stream& stream, std::size_t width, std::span<float> values) const {
  if (std::cmp_equal(width, pitch)) return stream.download(values, row(0));
  const std::size_t rows = values.size() / width;
  std::vector<float> padded(rows * pitch);
  stream.download(std::span(padded), row(0));
  for (std::size_t i = 0; i < rows; ++i) std::copy_n(&padded[i * pitch], width, &values[i * width]);
}

Workspace::Workspace(Gpu& card, const Model& model, const Capacity& limits, Offloader* host_steps)
    : gpu(card),
      capacity(limits),
      offloader(host_steps),
      rows(gpu.device.take<Row>(padded_rows(capacity.rows), "the batch")),
      tokens(gpu.zeros<TokenId>(capacity.sequences * (capacity.context + 1), "the tokens")),
      pages(gpu.zeros<std::int32_t>(capacity.sequences * ceil_div(capacity.context, kPageTokens),
                                    "the page tables")),
      sampling(gpu.copy_of<Sampling>(std::vector<Sampling>(capacity.sequences), "the samplers")),
      fault(gpu.pinned.take<std::int32_t>(1, "the fault flag")),
      sequences{.rows = rows.get(),
                .tokens = tokens.get(),
                .pages = pages.get(),
                .sampling = sampling.get(),
                .fault = fault.get(),
                .sequences = static_cast<int>(capacity.sequences),
                .context = static_cast<int>(capacity.context),
                .page_count = static_cast<int>(capacity.pages)},
      window_pages(gpu.zeros<std::int32_t>(
          capacity.window_pages > 0 ? capacity.sequences * sequences.table_entries() : 0,
          "the page tables")),
      window_sequences(sequences),
      places(gpu.zeros<ImagePlace>(padded_rows(capacity.rows), "the batch")),
      runs(gpu, model, capacity),
      scratch(gpu.device.take<std::byte>(scratch_bytes(model, capacity), "scratch memory")),
      fused_half_bytes(fused_tile_bytes(model) / 2),
      fused_tiles(gpu.device.take<std::byte>(2 * fused_half_bytes, "scratch memory")),
      arrivals(gpu.zeros<unsigned>(kArrivalCounters, "counters")),
      fixup_slots(gpu.zeros<unsigned long long>(
          std::size_t{kGemvMaxTokens} * kStripRows * gpu.context.traits().multiprocessors,
          "partial sums")),
      expert_bytes_read(gpu.zeros<unsigned long long>(1, "counters")) {
  fault[0] = 0;
  window_sequences.pages = window_pages.get();
  window_sequences.page_count = static_cast<int>(capacity.window_pages);
  for (BufferId buffer = 0; buffer < model.buffer_sizes.size(); ++buffer) {
    const BufferShape shape = buffer_shape(model, buffer, capacity);
    buffers.push_back({gpu.device.take<float>(shape.rows * shape.pitch, "activations"),
                       static_cast<int>(shape.pitch), buffer == model.logits});
  }
  for (CacheId id = 0; id < model.caches.size(); ++id) {
    const Overloaded add{
        [&](const KvCache& cache) {
          const std::size_t bytes = kv_page_bytes(cache, capacity.kv_types);
          const std::size_t count = capacity.pages_of(cache);
          kv_caches[id] = {gpu.device.take<std::byte>(count * bytes, "a layer's KV cache"), bytes,
                           count, capacity.in_window_pool(cache)};
        },
        [&](const RecurrentCache&) { state_offsets[id] = model.state_offset(id); }};
    std::visit(add, model.caches[id]);
  }
}

Buffer<float> Workspace::copy_in_fours(std::vector<float> values, std::string_view purpose) {
  values.resize(round_up<std::size_t>(values.size(), 4));
  return gpu.copy_of<float>(values, purpose);
}

const float* Workspace::weight_of(const RmsNorm& norm) {
  const auto [entry, is_new] = norm_weights.try_emplace(
      {reinterpret_cast<const char*>(norm.weight.data()), norm.weight.size() * sizeof(float)});
  if (is_new) entry->second = copy_in_fours(norm.weight, "a norm");
  return entry->second.get();
}

const float* Workspace::signs_of(const Rotation& rotation) {
  const auto [entry, is_new] = signs.try_emplace(rotation.signs);
  if (is_new) entry->second = copy_in_fours(*rotation.signs, "a rotation");
  return entry->second.get();
}

}  // namespace thinbit::cuda
