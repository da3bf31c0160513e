#include "backend/backend_checks.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "base/error.h"
#include "base/token_constraint.h"

namespace thinbit {
namespace {

void check_experts(const Experts& step) {
  if (step.count() > kMaxExperts || step.used == 0 ||
      step.used > std::min(step.count(), kMaxUsedExperts)) {
    fail("a token cannot take {} of {} experts: the limit is {} of {}", step.used, step.count(),
         kMaxUsedExperts, kMaxExperts);
  }
  const auto check_list = [&](const std::vector<Matrix>& list, std::size_t rows,
                              std::size_t columns) {
    const auto fits = [&](const Matrix& matrix) {
      return matrix.type == list.front().type && matrix.rows == rows && matrix.columns == columns;
    };
    if (list.size() != step.count() || !std::ranges::all_of(list, fits)) {
      fail("each of {} experts needs a matrix of {} x {}, all of one type", step.count(), rows,
           columns);
    }
  };
  check_list(step.gate, step.intermediate_size(), step.norm.weight.size());
  check_list(step.up, step.intermediate_size(), step.hidden_size());
  check_list(step.down, step.hidden_size(), step.intermediate_size());
  const std::size_t biased = step.down_bias.empty() ? 0 : step.count();
  if (step.gate_bias.size() != biased * step.intermediate_size() ||
      step.up_bias.size() != step.gate_bias.size() ||
      step.down_bias.size() != biased * step.hidden_size() ||
      (!step.scales.empty() && step.scales.size() != step.count())) {
    fail("the biases or scales of {} experts have the wrong sizes", step.count());
  }
  if (step.output == step.input || step.output == step.router || step.output == step.shared) {
    fail("the experts' output cannot be one of their inputs");
  }
}

bool same_rope(const Rope& a, const Rope& b) {
  return a.pairing == b.pairing && a.frequencies == b.frequencies && a.mscale == b.mscale &&
         a.axes == b.axes;
}

void check_combine(const Model& model, const Combine& step) {
  if (step.norm && step.norm->weight.size() != step.size) {
    fail("step '{}' has {} values but a norm of {}", step.label, step.size,
         step.norm->weight.size());
  }
  if (step.offset == 0) return;
  for (const BufferId input : {step.input, step.add.value_or(step.input)}) {
    if (step.offset % 4 != 0 || input == step.output ||
        step.offset + step.size > model.buffer_sizes.at(input)) {
      fail("step '{}' cannot read {} values from column {} of buffer {}", step.label, step.size,
           step.offset, input);
    }
  }
}

void check_full_attention(const FullAttention& step) {
  if (step.head_size > kMaxHeadSize ||
      (step.turns && step.head_size % (2 * step.rope_parts) != 0)) {
    fail("full attention cannot have heads of {}", step.head_size);
  }
  if (!(step.scale > 0)) fail("an attention scale of {} is not positive", step.scale);
}

void check_steps(const Model& model) {
  const auto check_not_logits = [&](BufferId buffer) {
    if (buffer == model.logits)
      fail("only head steps may write the logits, and no step may read them but a Combine there");
  };
  for (const Step& step : model.body) {
    std::visit([&](const auto& each) { check_not_logits(each.output); }, step);
    if (const auto* combine = std::get_if<Combine>(&step)) {
      check_not_logits(combine->input);
      if (combine->add) check_not_logits(*combine->add);
      if (combine->gate) check_not_logits(*combine->gate);
    }
  }
  for (const Step& step : model.head) {
    const auto* attention = std::get_if<Attention>(&step);
    if (attention != nullptr && attention->owns_cache())
      fail("attention in the head cannot own a cache, since it skips most tokens");
    if (std::holds_alternative<FullAttention>(step))
      fail("full attention cannot be in the head, which skips most tokens");
  }
  std::vector<int> owners(model.caches.size());
  std::vector<const Rope*> ropes(model.caches.size());
  const auto check_caching_step = [&](const auto& step) {
    check_not_logits(step.input);
    if (step.cache >= owners.size() || model.caches[step.cache] != step.needed_cache()) {
      fail("cache {} is not declared with the shape that its step needs", step.cache);
    }
    if (!step.owns_cache() && owners[step.cache] == 0)
      fail("a step reads cache {} before any has written it", step.cache);
    if (step.owns_cache()) ++owners[step.cache];
  };
  model.for_each_step(
      [](const Embedding& step) {
        if (step.bag && step.table.rows > Embedding::Bag::kMostRows)
          fail("a table of {} rows is too long for floats to name them", step.table.rows);
      },
      [&](const Projection& step) {
        check_not_logits(step.input);
        if (step.precise && (step.epilogue != Epilogue::kStore || step.rotation)) {
          fail("step '{}' is precise, so it can only store", step.label);
        }
      },
      [&](const Combine& step) { check_combine(model, step); },
      [&](const Attention& step) {
        check_caching_step(step);
        if (step.owns_cache()) ropes[step.cache] = &step.rope;
        if (!same_rope(*ropes[step.cache], step.rope))
          fail("the steps that share cache {} differ in their RoPE", step.cache);
        // Softmax takes the highest score before scaling.
        if (!(step.score_scale() > 0))
          fail("an attention scale of {} is not positive", step.score_scale());
        if (!step.sinks.empty() && step.sinks.size() != step.heads)
          fail("{} attention heads cannot have {} sinks", step.heads, step.sinks.size());
      },
      [&](const GatedDeltaNet& step) { check_caching_step(step); },
      [&](const Experts& step) {
        check_experts(step);
        for (const BufferId input : {step.input, step.router, step.shared.value_or(step.input)})
          check_not_logits(input);
      },
      [](const FullAttention& step) { check_full_attention(step); },
      [&](const Pool& step) {
        if (&step != std::get_if<Pool>(&model.body.back())) fail("pooling must end the body");
      },
      [](const LayerNorm&) {}, [](const Elementwise&) {});
  if (std::ranges::any_of(owners, [](int steps) { return steps != 1; })) {
    fail("each cache must belong to exactly one step");
  }
}

void check_page(std::size_t page, std::size_t pool) {
  if (page >= pool) fail("page {} does not exist: there are {}", page, pool);
}

void check_pages(std::span<const std::int32_t> pages, std::size_t pool) {
  for (const std::int32_t page : pages) {
    if (page < 0) fail("page {} does not exist", page);
    check_page(static_cast<std::size_t>(page), pool);
  }
}

void check_copy(std::size_t from, std::size_t to, std::size_t pool) {
  check_page(from, pool);
  check_page(to, pool);
  if (from == to) fail("page {} cannot be copied onto itself", from);
}

}  // namespace

BackendChecks::BackendChecks(const Model& model, const Capacity& capacity)
    : capacity_(capacity),
      logits_(model.logits),
      vocabulary_(model.vocabulary),
      buffer_sizes_(model.buffer_sizes),
      mapped_pages_(capacity.sequences),
      window_entries_(capacity.sequences),
      state_bytes_(model.state_bytes()),
      state_lengths_(capacity.sequences),
      snapshot_lengths_(capacity.snapshots),
      in_batch_(capacity.sequences),
      open_drafts_(capacity.sequences),
      has_draft_layer_(model.draft_layer.has_value()),
      sees_whole_images_(model.sees_whole_images()),
      images_(capacity.sequences) {
  if (capacity.drafts > kMaxDrafts) {
    fail("a batch can check at most {} drafts of a sequence, not {}", kMaxDrafts, capacity.drafts);
  }
  if (capacity.rows == 0 || capacity.outputs > capacity.rows) {
    fail("there can be no batches of {} rows with {} outputs", capacity.rows, capacity.outputs);
  }
  if (capacity.window_pages > 0 && (capacity.window == 0 || capacity.window != model.window())) {
    fail("a pool for windows of {} does not suit a model whose window is {}", capacity.window,
         model.window());
  }
  check_steps(model);
}

void BackendChecks::check_sequence(std::size_t sequence) const {
  if (sequence >= capacity_.sequences) {
    fail("sequence {} does not exist: there are {}", sequence, capacity_.sequences);
  }
}

void BackendChecks::check_token(TokenId token) const {
  if (static_cast<std::size_t>(token) >= vocabulary_) {
    fail("token {} is outside the vocabulary of {}", token, vocabulary_);
  }
}

void BackendChecks::check_slot(std::size_t slot) const {
  if (slot >= capacity_.snapshots) {
    fail("snapshot slot {} does not exist: there are {}", slot, capacity_.snapshots);
  }
}

void BackendChecks::set_tokens(std::size_t sequence, std::size_t position,
                               std::span<const TokenId> tokens) const {
  check_sequence(sequence);
  if (position > capacity_.context || tokens.size() > capacity_.context - position) {
    fail("{} tokens at position {} do not fit a context of {}", tokens.size(), position,
         capacity_.context);
  }
  for (const TokenId token : tokens) check_token(token);
}

void BackendChecks::set_images(std::size_t sequence, std::span<const ImageSpan> images) {
  check_sequence(sequence);
  for (std::size_t end = 0; const ImageSpan& image : images) {
    if (image.position < std::exchange(end, image.end()) || end > capacity_.context ||
        image.columns == 0 || image.length == 0 || image.length % image.columns != 0) {
      fail("an image cannot take {} positions from {} on", image.length, image.position);
    }
  }
  images_[sequence].assign(images.begin(), images.end());
}

void BackendChecks::set_pages(std::size_t sequence, std::size_t first,
                              std::span<const std::int32_t> pages) {
  check_sequence(sequence);
  std::size_t& mapped = mapped_pages_[sequence];
  if (first > mapped || first + pages.size() > ceil_div(capacity_.context, kPageTokens)) {
    fail("{} pages from entry {} leave a gap in the page table or pass its end", pages.size(),
         first);
  }
  check_pages(pages, capacity_.pages);
  mapped = std::max(mapped, first + pages.size());
}

void BackendChecks::set_window_pages(std::size_t sequence, std::size_t first,
                                     std::span<const std::int32_t> pages) {
  check_sequence(sequence);
  if (capacity_.window_pages == 0) fail("there is no window pool");
  const std::size_t entries = ceil_div(capacity_.context, kPageTokens);
  if (first > entries || pages.size() > entries - first) {
    fail("{} pages from entry {} pass the end of the page table", pages.size(), first);
  }
  check_pages(pages, capacity_.window_pages);
  const std::size_t end = first + pages.size();
  Entries& set = window_entries_[sequence];
  if (first > set.end || end < set.first) set = {first, end};
  set = {std::min(set.first, first), std::max(set.end, end)};
}

void BackendChecks::set_sampling(std::size_t sequence) const { check_sequence(sequence); }

void BackendChecks::set_biases(std::size_t sequence, std::span<const LogitBias> biases) const {
  check_sequence(sequence);
  if (biases.size() > kMaxLogitBiases) {
    fail("a sequence has at most {} biases, not {}", kMaxLogitBiases, biases.size());
  }
  for (const LogitBias& bias : biases) check_token(bias.token);
}

void BackendChecks::set_breakers(std::size_t sequence, std::size_t words) const {
  check_sequence(sequence);
  if (words > mask_words(vocabulary_))
    fail("a token mask has {} words, not {}", mask_words(vocabulary_), words);
}

void BackendChecks::set_mask(std::size_t sequence, std::size_t words) const {
  check_sequence(sequence);
  const std::size_t each = mask_words(vocabulary_);
  if (words % each != 0 || words / each > capacity_.drafts + 1) {
    fail("a token mask has {} words, not {}", each, words);
  }
}

void BackendChecks::copy_page(std::size_t from, std::size_t to) const {
  check_copy(from, to, capacity_.pages);
}

void BackendChecks::copy_window_page(std::size_t from, std::size_t to) const {
  check_copy(from, to, capacity_.window_pages);
}

void BackendChecks::submit(const Batch& batch) {
  check_room_in_flight();
  check_rows(batch.rows, batch.outputs);
  check_image_rows(batch.rows);
  if (batch.verifies_drafts) check_drafts(batch);
  if (state_bytes_ > 0) advance_states(batch);
  for_each_sequence_run(batch.rows, [&](std::size_t first, std::size_t count) {
    const auto sequence = static_cast<std::size_t>(batch.rows[first].sequence);
    open_drafts_[sequence] = batch.verifies_drafts ? count - 1 : 0;
  });
  unfed_rows_ = batch.rows.size();
  ++in_flight_;
}

void BackendChecks::check_image_rows(std::span<const Row> rows) const {
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const auto position = static_cast<std::size_t>(rows[i].position);
    const ImageSpan* image =
        find_image(images_[static_cast<std::size_t>(rows[i].sequence)], position);
    if (image == nullptr) continue;
    if (!image->embeddings) fail("position {} is in an image that has no embeddings", position);
    if (sees_whole_images_ && position + 1 < image->end() &&
        (i + 1 == rows.size() || !follows(rows[i + 1], rows[i]))) {
      fail("position {} sees the rest of its image, which does not follow it in the batch",
           position);
    }
  }
}

void BackendChecks::check_room_in_flight() const {
  if (in_flight_ == kMaxBatchesInFlight) fail("{} batches are already in flight", in_flight_);
}

void BackendChecks::check_rows(std::span<const Row> rows, std::size_t outputs) const {
  if (rows.empty() || rows.size() > capacity_.rows ||
      outputs > std::min(rows.size(), capacity_.outputs)) {
    fail("a batch of {} rows with {} outputs cannot run: it takes 1 to {} rows with up to {}",
         rows.size(), outputs, capacity_.rows, capacity_.outputs);
  }
  for (const Row& row : rows) {
    const auto sequence = static_cast<std::size_t>(row.sequence);
    const auto position = static_cast<std::size_t>(row.position);
    check_sequence(sequence);
    if (position >= capacity_.context) {
      fail("position {} is outside the context of {}", row.position, capacity_.context);
    }
    if (position / kPageTokens >= mapped_pages_[sequence]) {
      fail("position {} of sequence {} has no page", position, sequence);
    }
    if (const auto [first, end] = window_entries_[sequence];
        capacity_.window_pages > 0 &&
        (first_window_page(position, capacity_.window) < first || position / kPageTokens >= end)) {
      fail("position {} of sequence {} lacks a page of its window", position, sequence);
    }
  }
}

void BackendChecks::check_runs(std::span<const Row> rows, std::string_view rule) {
  for (const Row& row : rows) in_batch_[static_cast<std::size_t>(row.sequence)] = false;
  const Row* previous = nullptr;
  for (const Row& row : rows) {
    const auto sequence = static_cast<std::size_t>(row.sequence);
    if (in_batch_[sequence] && *previous != Row{row.sequence, row.position - 1}) {
      fail(
          "{} a sequence's rows must be neighbours with consecutive positions, but position {} of "
          "sequence {} follows position {} of sequence {}",
          rule, row.position, sequence, previous->position, previous->sequence);
    }
    in_batch_[sequence] = true;
    previous = &row;
  }
}

void BackendChecks::check_drafts(const Batch& batch) {
  if (!batch.sample || batch.outputs != batch.rows.size()) {
    fail("in a batch that checks drafts every row must sample");
  }
  check_runs(batch.rows, "in a batch that checks drafts");
  for_each_sequence_run(batch.rows, [&](std::size_t /*first*/, std::size_t count) {
    if (count - 1 > capacity_.drafts) {
      fail("a sequence has at most {} drafts in a batch, not {}", capacity_.drafts, count - 1);
    }
  });
}

void BackendChecks::advance_states(const Batch& batch) {
  check_runs(batch.rows, "in a recurrent model");
  for_each_sequence_run(batch.rows, [&](std::size_t first, std::size_t /*count*/) {
    const Row row = batch.rows[first];
    const std::size_t length = state_lengths_[static_cast<std::size_t>(row.sequence)];
    if (row.position != 0 && std::cmp_not_equal(row.position, length)) {
      fail("sequence {} cannot continue at position {}: its recurrent state stands at {}",
           row.sequence, row.position, length);
    }
  });
  for_each_sequence_run(batch.rows, [&](std::size_t first, std::size_t count) {
    const Row row = batch.rows[first];
    state_lengths_[static_cast<std::size_t>(row.sequence)] =
        static_cast<std::size_t>(row.position) + (batch.verifies_drafts ? 1 : count);
  });
}

void BackendChecks::accept_drafts(std::size_t sequence, std::size_t count) {
  check_sequence(sequence);
  if (count > open_drafts_[sequence]) {
    fail("sequence {} has {} drafts to accept, not {}", sequence, open_drafts_[sequence], count);
  }
  open_drafts_[sequence] = 0;
  if (state_bytes_ > 0) state_lengths_[sequence] += count;
}

void BackendChecks::check_sources(const DraftBatch& batch, std::size_t source_rows) const {
  if (!has_draft_layer_) fail("the model has no draft layer");
  if (batch.sources.size() != batch.rows.size()) {
    fail("{} rows of the draft layer have {} sources", batch.rows.size(), batch.sources.size());
  }
  for (const std::int32_t source : batch.sources) {
    if (source != DraftBatch::kNoSource && static_cast<std::size_t>(source) >= source_rows) {
      fail("row {} has left no hidden state for the draft layer", source);
    }
  }
}

void BackendChecks::feed_draft_layer(const DraftBatch& batch) {
  check_sources(batch, unfed_rows_);
  check_rows(batch.rows, 0);
  unfed_rows_ = 0;
  hidden_rows_ = batch.source_rows();
}

void BackendChecks::submit_to_draft_layer(const DraftBatch& batch) {
  check_room_in_flight();
  check_sources(batch, hidden_rows_);
  if (batch.vocabulary == 0) fail("drafts need at least one token to choose from");
  check_rows(batch.rows, batch.rows.size());
  unfed_rows_ = 0;
  hidden_rows_ = batch.rows.size();
  ++in_flight_;
}

void BackendChecks::collect() {
  if (in_flight_ == 0) fail("there is no batch to collect");
  --in_flight_;
}

void BackendChecks::logprobs(std::size_t output) const {
  if (output >= capacity_.outputs) fail("a batch has no output {}", output);
}

void BackendChecks::save_snapshot(std::size_t sequence, std::size_t slot) {
  save_state(sequence, state_bytes_);
  check_slot(slot);
  snapshot_lengths_[slot] = state_lengths_[sequence];
}

void BackendChecks::load_snapshot(std::size_t sequence, std::size_t slot) {
  check_slot(slot);
  if (snapshot_lengths_[slot] == 0) fail("snapshot slot {} is empty", slot);
  restore_state(sequence, snapshot_lengths_[slot], state_bytes_);
}

void BackendChecks::check_state(std::size_t sequence, std::size_t bytes) const {
  check_sequence(sequence);
  if (state_bytes_ == 0) fail("the model has no recurrent state");
  if (bytes != state_bytes_) fail("a recurrent state has {} bytes, not {}", state_bytes_, bytes);
}

void BackendChecks::save_state(std::size_t sequence, std::size_t bytes) const {
  check_state(sequence, bytes);
  if (state_lengths_[sequence] == 0) fail("sequence {} has no recurrent state yet", sequence);
}

void BackendChecks::restore_state(std::size_t sequence, std::size_t position, std::size_t bytes) {
  check_state(sequence, bytes);
  if (position == 0 || position > capacity_.context) {
    fail("a recurrent state can stand at positions 1 to {}, not {}", capacity_.context, position);
  }
  state_lengths_[sequence] = position;
  open_drafts_[sequence] = 0;
}

void BackendChecks::access(BufferId buffer, std::size_t row, std::size_t count) const {
  const std::size_t rows = buffer == logits_ ? capacity_.outputs : capacity_.rows;
  if (buffer >= buffer_sizes_.size() || row >= rows || count > buffer_sizes_[buffer]) {
    fail("buffer {} has no {} values in row {}", buffer, count, row);
  }
}

void BackendChecks::access_rows(BufferId buffer, std::size_t first, std::size_t width,
                                std::size_t count) const {
  if (width == 0 || count % width != 0) fail("{} values make no rows of {}", count, width);
  if (count > 0) access(buffer, first + (count / width) - 1, width);
}

}  // namespace thinbit
