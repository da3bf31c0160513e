#include "cuda/cuda_backend.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backend/backend_checks.h"
#include "base/error.h"
#include "cuda/graph_buckets.h"
#include "cuda/image_feed.h"
#include "cuda/offload/offloader.h"
#include "cuda/resident/executor.h"
#include "cuda/steps/delta_net/draft_replayer.h"
#include "cuda/steps/fused_tiling.h"
#include "cuda/steps/sampling/sampler.h"
#include "cuda/workspace.h"

namespace thinbit::cuda {
namespace {

std::shared_ptr<Kernels> current_kernels(const Options& options) {
  if (!options.kernels) return std::make_shared<Kernels>(options.card, options.portable);
  options.kernels->context.make_current();
  return options.kernels;
}

std::unique_ptr<Offloader> make_offloader(Gpu& gpu, const Model& model, const Capacity& capacity,
                                          const Options& options) {
  const OffloadNeeds needs(model, capacity);
  if (!needs.needs_worker()) return nullptr;
  return std::make_unique<Offloader>(gpu, needs, capacity.offload, options);
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Model& model, const Capacity& capacity, const Options& options)
      : use_graphs_(options.graphs),
        state_bytes_((capacity.sequences + capacity.snapshots) * model.state_bytes()),
        checks_(model, capacity),
        gpu_(current_kernels(options), options.poison),
        offloader_(make_offloader(gpu_, model, capacity, options)),
        workspace_(gpu_, model, capacity, offloader_.get()),
        body_(make_operations(workspace_, model.body)),
        draft_replayer_(workspace_),
        head_(make_operations(workspace_, model.head)),
        sampler_(workspace_, model),
        images_(workspace_, model),
        last_batch_of_(capacity.sequences),
        sampled_(capacity.outputs) {
    if (model.draft_layer) {
      const auto& [hidden_export, hidden, input, feed, predict] = *model.draft_layer;
      draft_layer_ = {make_operations(workspace_, hidden_export), make_operations(workspace_, feed),
                      make_operations(workspace_, predict), &workspace_.buffers[hidden],
                      &workspace_.buffers[input]};
    }
    load_weights(options);
    // The resident kernel's producer cannot wait for the host.
    if (options.resident && !offloader_) start_resident_kernel(model, options);
    // The CPU's threads have a use for the core that collect() would spin on.
    const auto waiting = offloader_ ? Event::Kind::kSleeping : Event::Kind::kPlain;
    for (std::size_t slot = 0; slot < kMaxBatchesInFlight; ++slot) {
      flights_.push_back(
          {Event(gpu_.context.driver(), waiting),
           gpu_.pinned.take<TokenId>(padded_rows(capacity.outputs), "sampled tokens"),
           gpu_.pinned.take<Logprobs>(padded_rows(capacity.outputs), "log probabilities")});
    }
    rows_.reserve(padded_rows(capacity.rows));
    device_rows_.reserve(padded_rows(capacity.rows));
  }

  // The members release their handles on this thread, and host memory that kernels may be reading.
  ~CudaBackend() override {
    gpu_.context.make_current_if_possible();
    gpu_.context.driver().cuStreamSynchronize(gpu_.stream.get());
  }

  [[nodiscard]] std::string description() const override {
    const DeviceTraits& traits = gpu_.context.traits();
    return fmt::format("{} (CUDA, {} code)", traits.name, traits.target);
  }

  [[nodiscard]] MemoryUse memory_use() const override {
    MemoryUse use{.weights = workspace_.weights.bytes(),
                  .state = state_bytes_,
                  .host_weights = workspace_.host_tables.bytes()};
    if (offloader_) {
      use.expert_cache = offloader_->cache_bytes();
      use.host_weights += offloader_->host_bytes();
    }
    for (const auto& [id, cache] : workspace_.kv_caches)
      use.kv_cache += cache.count * cache.page_bytes;
    use.scratch = gpu_.device.bytes_on_loan() - use.total();
    return use;
  }

  [[nodiscard]] double peak_bandwidth() const override {
    return gpu_.context.traits().peak_bandwidth;
  }

  [[nodiscard]] std::size_t invariant_rows() const override {
    static_assert(kMostInvariantRows == kResidentRows);
    return resident_ && resident_->has_every_matmul() ? kMostInvariantRows : 1;
  }

  void set_tokens(std::size_t sequence, std::size_t position,
                  std::span<const TokenId> tokens) override {
    checks_.set_tokens(sequence, position, tokens);
    const std::size_t start = workspace_.sequences.token_index(first_row_of(sequence));
    stream().upload(workspace_.tokens.get() + start + position, tokens);
  }

  void set_images(std::size_t sequence, std::span<const ImageSpan> images) override {
    checks_.set_images(sequence, images);
    images_.set(sequence, images);
  }

  void set_pages(std::size_t sequence, std::size_t first,
                 std::span<const std::int32_t> pages) override {
    checks_.set_pages(sequence, first, pages);
    const std::size_t start = workspace_.sequences.page_index(first_row_of(sequence));
    stream().upload(workspace_.pages.get() + start + first, pages);
  }

  void set_window_pages(std::size_t sequence, std::size_t first,
                        std::span<const std::int32_t> pages) override {
    checks_.set_window_pages(sequence, first, pages);
    const std::size_t start = workspace_.sequences.page_index(first_row_of(sequence));
    stream().upload(workspace_.window_pages.get() + start + first, pages);
  }

  void set_sampling(std::size_t sequence, const Sampling& sampling) override {
    checks_.set_sampling(sequence);
    stream().upload(workspace_.sampling.get() + sequence, {&sampling, 1});
  }

  void set_biases(std::size_t sequence, std::span<const LogitBias> biases) override {
    checks_.set_biases(sequence, biases);
    gpu_.context.make_current();
    sampler_.set_biases(sequence, biases);
  }

  void set_breakers(std::size_t sequence, std::span<const std::uint32_t> mask) override {
    checks_.set_breakers(sequence, mask.size());
    gpu_.context.make_current();
    sampler_.set_breakers(sequence, mask);
  }

  void set_mask(std::size_t sequence, std::span<const std::uint32_t> mask) override {
    checks_.set_mask(sequence, mask.size());
    gpu_.context.make_current();
    sampler_.set_mask(sequence, mask);
  }

  void copy_page(std::size_t from, std::size_t to) override {
    checks_.copy_page(from, to);
    copy_in_pool(/*window_pool=*/false, from, to);
  }

  void copy_window_page(std::size_t from, std::size_t to) override {
    checks_.copy_window_page(from, to);
    copy_in_pool(/*window_pool=*/true, from, to);
  }

  void submit(const Batch& batch) override {
    checks_.submit(batch);
    InFlightBatch& flight = flights_[submitted_++ % kMaxBatchesInFlight];
    flight.samples = batch.sample ? batch.outputs : 0;
    Stream& queue = stream();
    const bool apart = one_row_per_sequence(batch.rows);

    // A decode step is the same kernels every time. It is padded with or without graphs, so that
    // the bits are the same.
    const std::size_t size = batch.rows.size();
    const bool decodes = (apart || batch.verifies_drafts) && flight.samples == size &&
                         size <= kMaxGraphRows && !images_.touches(batch.rows) &&
                         !workspace_.runs.is_used();
    rows_.assign(batch.rows.begin(), batch.rows.end());
    if (decodes) rows_.resize(padded_rows(size), kIdleRow);
    const Batch padded{rows_, decodes ? rows_.size() : batch.outputs, batch.sample,
                       batch.verifies_drafts && !apart};
    send_rows(padded);
    if (offloader_) announce(padded, /*decodes=*/apart || batch.verifies_drafts);
    if (is_resident(body_pass(padded, apart))) {
      resident_->begin_batch();
      resident_rows_ += size;
    }
    if (decodes && use_graphs_ && !queue.profiling()) {
      Graph& graph = (apart ? flight.decode_graphs : flight.check_graphs)[graph_bucket(size)];
      if (!graph) graph = queue.capture([&] { enqueue(padded, apart, flight); });
      queue.replay(graph);
    } else {
      enqueue(padded, apart, flight);
    }
    flight.done.record(queue.get());
  }

  std::span<const TokenId> collect() override {
    checks_.collect();
    const InFlightBatch& flight = flights_[collected_++ % kMaxBatchesInFlight];
    gpu_.context.make_current();
    flight.done.wait();
    if (offloader_) offloader_->check();
    if (std::exchange(workspace_.fault[0], 0) != 0) {
      fail(
          "a kernel met a position outside the KV cache or a row outside a table, and skipped "
          "it");
    }
    // Copied out, because the flight's next batch may be submitted while the caller reads.
    std::copy_n(flight.sampled.get(), flight.samples, sampled_.begin());
    return std::span(sampled_).first(flight.samples);
  }

  [[nodiscard]] Logprobs logprobs(std::size_t output) const override {
    checks_.logprobs(output);
    return flights_[(collected_ - 1) % kMaxBatchesInFlight].logprobs[output];
  }

  void accept_drafts(std::size_t sequence, std::size_t count) override {
    checks_.accept_drafts(sequence, count);
    gpu_.context.make_current();
    if (count > 0) draft_replayer_.enqueue(sequence, count);
  }

  void feed_draft_layer(const DraftBatch& batch) override {
    checks_.feed_draft_layer(batch);
    stream().begin_chain();
    if (batch.source_rows() > 0) {
      enqueue_fused(workspace_, draft_layer_.hidden_export,
                    {.rows = std::span(rows_).first(batch.source_rows())});
    }
    send_rows({.rows = batch.rows});
    feed(batch);
  }

  void submit_to_draft_layer(const DraftBatch& batch) override {
    checks_.submit_to_draft_layer(batch);
    gpu_.context.make_current();
    InFlightBatch& flight = flights_[submitted_++ % kMaxBatchesInFlight];
    flight.samples = batch.rows.size();
    send_rows({.rows = batch.rows, .outputs = flight.samples, .sample = true});
    feed(batch);
    const Pass pass{
        .rows = batch.rows,
        .vocabulary = static_cast<int>(std::min<std::size_t>(batch.vocabulary, Pass{}.vocabulary))};
    enqueue_fused(workspace_, draft_layer_.predict, pass);
    sampler_.enqueue(pass, flight.sampled.get(), flight.logprobs.get());
    flight.done.record(gpu_.stream.get());
  }

  void save_snapshot(std::size_t sequence, std::size_t slot) override {
    checks_.save_snapshot(sequence, slot);
    copy_state(sequence, workspace_.capacity.sequences + slot);
  }

  void load_snapshot(std::size_t sequence, std::size_t slot) override {
    checks_.load_snapshot(sequence, slot);
    copy_state(workspace_.capacity.sequences + slot, sequence);
  }

  void save_state(std::size_t sequence, std::span<std::byte> state) override {
    checks_.save_state(sequence, state.size());
    gpu_.context.make_current();
    for (const auto& operation : body_) operation->save_state(sequence, state);
  }

  void restore_state(std::size_t sequence, std::size_t position,
                     std::span<const std::byte> state) override {
    checks_.restore_state(sequence, position, state.size());
    gpu_.context.make_current();
    for (const auto& operation : body_) operation->restore_state(sequence, state);
  }

  void read(BufferId buffer, std::size_t row, std::span<float> values) override {
    checks_.access(buffer, row, values.size());
    stream().download(values, workspace_.buffers[buffer].row(row));
  }

  void write(BufferId buffer, std::size_t row, std::span<const float> values) override {
    checks_.access(buffer, row, values.size());
    stream().upload(workspace_.buffers[buffer].row(row), values);
  }

  void read_rows(BufferId buffer, std::size_t width, std::span<float> values) override {
    checks_.access_rows(buffer, 0, width, values.size());
    workspace_.buffers[buffer].download_rows(stream(), width, values);
  }

  void write_rows(BufferId buffer, std::size_t first, std::size_t width,
                  std::span<const float> values) override {
    checks_.access_rows(buffer, first, width, values.size());
    workspace_.buffers[buffer].upload_rows(stream(), first, width, values);
  }

  [[nodiscard]] std::uint64_t expert_bytes_read() override {
    unsigned long long bytes = 0;
    stream().download(std::span(&bytes, 1), workspace_.expert_bytes_read.get());
    return bytes + (resident_rows_ * row_expert_bytes_);
  }

  [[nodiscard]] OffloadCounters offload_counters() const override {
    return offloader_ ? offloader_->counters() : OffloadCounters{};
  }

  [[nodiscard]] bool has_resident_kernel() const { return resident_ != nullptr; }

  void start_profile() override { stream().start_profile(); }
  std::vector<KernelTime> stop_profile() override { return stream().stop_profile(); }

 private:
  /// One of the batches that may be in flight.
  struct InFlightBatch {
    Event done;
    Buffer<TokenId> sampled;
    Buffer<Logprobs> logprobs;
    std::size_t samples = 0;
    std::array<Graph, kGraphBuckets> decode_graphs;  // they write to those buffers
    std::array<Graph, kGraphBuckets> check_graphs;   // decode graphs for batches with drafts
  };

  /// A model's DraftLayer, bound to its weights and buffers. Its kernels are launched one by one.
  struct DraftOperations {
    Operations hidden_export;
    Operations feed;
    Operations predict;
    const Activations* hidden;
    const Activations* input;
  };

  /// Gathers the rows' hidden states, with one copy for each run of consecutive sources, and takes
  /// them as far as the draft layer's KV cache. The device must hold the batch's rows.
  void feed(const DraftBatch& batch) {
    const Activations& input = *draft_layer_.input;
    const std::size_t row_bytes = input.pitch * sizeof(float);
    const std::span sources = batch.sources;
    for (std::size_t first = 0, end = 1; first < sources.size(); first = end++) {
      if (sources[first] == DraftBatch::kNoSource) {
        gpu_.stream.zero(input.row(first), row_bytes);
        continue;
      }
      while (end < sources.size() && sources[end] == sources[end - 1] + 1) ++end;
      gpu_.stream.copy(input.row(first), draft_layer_.hidden->row(sources[first]),
                       (end - first) * row_bytes);
    }
    gpu_.stream.begin_chain();
    enqueue_fused(workspace_, draft_layer_.feed, {.rows = batch.rows});
  }

  static Row first_row_of(std::size_t sequence) { return {static_cast<std::int32_t>(sequence), 0}; }

  Stream& stream() {
    gpu_.context.make_current();
    return gpu_.stream;
  }

  void load_weights(const Options& options) {
    ThreadPool threads(options.threads);
    workspace_.host_tables.pack(threads);
    if (const std::string refusal = workspace_.host_tables.pin(gpu_.context); !refusal.empty())
      throw CannotPin(refusal);
    workspace_.weights.upload(gpu_, threads);
    gpu_.pinned.trim();
    if (!offloader_) return;
    offloader_->load(threads, options);
    use_graphs_ = use_graphs_ && offloader_->allows_graphs();
  }

  void announce(const Batch& batch, bool decodes) {
    const auto rows = static_cast<int>(batch.rows.size());
    offloader_->begin_batch(rows, decodes);
    for (const auto& operation : body_) operation->announce(rows);
    if (batch.outputs > 0) {
      for (const auto& operation : head_) operation->announce(static_cast<int>(batch.outputs));
    }
    offloader_->end_announcements();
  }

  void start_resident_kernel(const Model& model, const Options& options) {
    try {
      resident_ = std::make_unique<ResidentExecutor>(workspace_, model, body_, head_,
                                                     options.resident_blocks);
      resident_->try_launch(use_graphs_);
      for (const Step& step : model.body) {
        if (const auto* experts = std::get_if<Experts>(&step))
          row_expert_bytes_ += experts->used * experts->expert_bytes();
      }
    } catch (const Declined& reason) {
      // A model without a head, as in the self-test, decodes nothing: only the driver matters.
      if (options.notice && (resident_ || !model.head.empty())) {
        options.notice(
            fmt::format("decoding with separate kernels, not the resident one: {}", reason.what()));
      }
      resident_.reset();
    }
  }

  void copy_in_pool(bool window_pool, std::size_t from, std::size_t to) {
    for (const auto& [id, cache] : workspace_.kv_caches) {
      if (cache.in_window_pool == window_pool)
        stream().copy(cache.page(to), cache.page(from), cache.page_bytes);
    }
  }

  void copy_state(std::size_t from, std::size_t to) {
    gpu_.context.make_current();
    for (const auto& operation : body_) operation->copy_state(from, to);
  }

  bool one_row_per_sequence(std::span<const Row> rows) {
    return std::ranges::all_of(rows, [&](const Row& row) {
      return std::exchange(last_batch_of_[row.sequence], submitted_) != submitted_;
    });
  }

  /// The sampler moves its rows on a position, so a run of decode steps uploads nothing.
  void send_rows(const Batch& batch) {
    images_.send_places(batch.rows);
    workspace_.runs.send(batch.rows);
    if (!std::ranges::equal(batch.rows, device_rows_)) {
      gpu_.stream.upload(workspace_.rows.get(), batch.rows);
      device_rows_.assign(batch.rows.begin(), batch.rows.end());
    }
    for (Row& row : std::span(device_rows_).last(batch.sample ? batch.outputs : 0)) {
      if (row != kIdleRow) ++row.position;
    }
  }

  [[nodiscard]] Pass body_pass(const Batch& batch, bool apart) const {
    return {.rows = batch.rows,
            .one_row_per_sequence = apart,
            .verifies_drafts = batch.verifies_drafts,
            .has_images = images_.touches(batch.rows)};
  }

  /// A profile is of the separate kernels, since one of the resident kernel would be a single line.
  [[nodiscard]] bool is_resident(const Pass& pass) const {
    return resident_ && ResidentExecutor::takes(pass) && !pass.has_images &&
           !gpu_.stream.profiling();
  }

  void enqueue(const Batch& batch, bool apart, const InFlightBatch& flight) {
    gpu_.stream.begin_chain();
    const Pass all = body_pass(batch, apart);
    const bool resident = is_resident(all);
    const std::size_t resident_head =
        resident && batch.outputs == all.rows.size() ? resident_->head_operations() : 0;
    std::span separate =
        std::span(body_).first(resident ? resident_->first_operation() : body_.size());
    if (all.has_images) {
      enqueue_fused(workspace_, separate.first(1), all);
      images_.send_embeddings(all.rows);
      separate = separate.subspan(1);
    }
    enqueue_fused(workspace_, separate, all);
    if (resident) resident_->enqueue(all, resident_head > 0);
    if (batch.outputs == 0) return;
    const Pass last{.rows = batch.rows.last(batch.outputs),
                    .first_row = static_cast<int>(batch.rows.size() - batch.outputs),
                    .has_images = all.has_images};
    enqueue_fused(workspace_, std::span(head_).subspan(resident_head), last);
    if (batch.sample) sampler_.enqueue(last, flight.sampled.get(), flight.logprobs.get());
  }

  bool use_graphs_;
  std::size_t state_bytes_;  // what the kernels' layout adds to this counts as scratch
  BackendChecks checks_;
  Gpu gpu_;
  std::unique_ptr<Offloader> offloader_;
  Workspace workspace_;
  Operations body_;
  DraftReplayer draft_replayer_;
  Operations head_;
  DraftOperations draft_layer_{};
  Sampler sampler_;
  ImageFeed images_;
  std::unique_ptr<ResidentExecutor> resident_;
  std::uint64_t resident_rows_ = 0;     // in all its batches
  std::uint64_t row_expert_bytes_ = 0;  // it fetches each row's experts apart
  std::vector<InFlightBatch> flights_;
  std::size_t submitted_ = 0;
  std::size_t collected_ = 0;
  std::vector<std::size_t> last_batch_of_;  // each sequence, counted from 1
  std::vector<Row> rows_;                   // the latest Batch's rows
  std::vector<Row> device_rows_;            // what the device will hold after all submitted batches
  std::vector<TokenId> sampled_;
};

}  // namespace

bool has_resident_kernel(const Backend& backend) {
  const auto* own = dynamic_cast<const CudaBackend*>(&backend);
  return own != nullptr && own->has_resident_kernel();
}

std::unique_ptr<Backend> make_backend(const Model& model, const Capacity& capacity,
                                      const Options& options) {
  // Kernels hold positions in 32 bits, with room to round them up.
  constexpr std::size_t kLimit = std::size_t{1} << 30;
  if (capacity.context > kLimit || capacity.pages > kLimit || capacity.sequences > kLimit) {
    fail("a context of {} positions is more than the GPU kernels can address", capacity.context);
  }
  if (capacity.rows > kMaxRows)
    fail("a batch on the GPU has at most {} rows, not {}", kMaxRows, capacity.rows);
  return std::make_unique<CudaBackend>(model, capacity, options);
}

}  // namespace thinbit::cuda
