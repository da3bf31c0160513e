#include "engine/scripted_backend.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace thinbit::test {
namespace {

/// The digest of every prefix with the poison in it: it spreads as a NaN does.
constexpr std::uint64_t kSpoilt = ~std::uint64_t{0};

std::uint64_t mix(std::uint64_t digest, std::uint64_t value) {
  digest = (digest + value + 1) * 0x9e3779b97f4a7c15ULL;
  return digest ^ digest >> 29;
}

TokenId token_of(std::uint64_t digest, const Sampling& sampling, std::span<const LogitBias> biases,
                 std::span<const std::uint32_t> mask) {
  const auto allowed = [&](TokenId token) {
    const auto bias = std::ranges::find(biases, token, &LogitBias::token);
    return (mask.empty() || mask_allows(mask.data(), token)) &&
           (bias == biases.end() || bias->bias >= 0);
  };
  for (const auto& [token, bias] : biases) {
    if (bias > 0 && allowed(token)) return token;
  }
  constexpr std::uint64_t kFirstOfTopK = 100;
  digest >>= 1;
  if (sampling.top_k > 0)
    digest = kFirstOfTopK + (digest % static_cast<std::uint64_t>(sampling.top_k));
  for (std::uint64_t tried = 0; tried < ScriptedBackend::kPoison; ++tried) {
    const auto token = static_cast<TokenId>((digest + tried) % ScriptedBackend::kPoison);
    if (allowed(token)) return token;
  }
  return kNonFiniteLogits;
}

/// As a real sampler does, it reads the tokens themselves only for the penalties.
std::uint64_t with_penalties(std::uint64_t digest, const Sampling& sampling,
                             std::span<const TokenId> history) {
  if (!sampling.has_penalties()) return digest;
  for (const TokenId token : history) digest = mix(digest, static_cast<std::uint64_t>(token));
  return digest;
}

std::size_t index_of(const std::vector<std::int32_t>& table, std::size_t position) {
  const auto page = static_cast<std::size_t>(table[position / kPageTokens]);
  return (page * kPageTokens) + (position % kPageTokens);
}

void copy_slots(std::vector<std::uint64_t>& slots, std::size_t from, std::size_t to) {
  std::copy_n(&slots[from * kPageTokens], kPageTokens, &slots[to * kPageTokens]);
}

Model scripted_model(bool recurrent, std::size_t window) {
  Model model{.vocabulary = ScriptedBackend::kVocabulary, .draft_layer = DraftLayer{}};
  if (recurrent) {  // whose state is two floats
    model.body.emplace_back(
        GatedDeltaNet{.input = 1, .value_heads = 2, .head_size = 1, .kernel_size = 1, .output = 2});
    model.add_cache(RecurrentCache{2});
  }
  if (window > 0) {
    Attention attention{
        .input = 1, .heads = 1, .kv_heads = 1, .head_size = 2, .window = window, .output = 2};
    attention.cache = model.add_cache(attention.needed_cache());
    model.body.emplace_back(attention);
  }
  return model;
}

}  // namespace

ScriptedBackend::ScriptedBackend(const Capacity& capacity, bool asynchronous, bool recurrent)
    : checks_(scripted_model(recurrent, capacity.window), capacity),
      asynchronous_(asynchronous),
      recurrent_(recurrent),
      window_(capacity.window_pages > 0 ? static_cast<int>(capacity.window) : 0),
      sequences_(
          capacity.sequences,
          {.tokens = std::vector<TokenId>(capacity.context + 1),
           .pages = std::vector<std::int32_t>(ceil_div(capacity.context, kPageTokens)),
           .window_pages = std::vector<std::int32_t>(ceil_div(capacity.context, kPageTokens))}),
      cache_{.full = std::vector<std::uint64_t>(capacity.pages * kPageTokens),
             .windowed = std::vector<std::uint64_t>(capacity.window_pages * kPageTokens)},
      layer_cache_(cache_),
      snapshots_(capacity.snapshots) {
  for (std::vector<TokenId>& tokens : results_) tokens.reserve(capacity.outputs);
  last_rows_.reserve(capacity.rows);
  hidden_.reserve(capacity.rows);
  layer_hidden_.reserve(capacity.rows);
}

std::vector<TokenId> ScriptedBackend::continuation(const Request& request, std::size_t count) {
  std::vector<TokenId> tokens = request.prompt;
  std::uint64_t prefix = 0;
  std::uint64_t attended = request.sampling.seed;
  for (std::size_t position = 0; tokens.size() < request.prompt.size() + count; ++position) {
    prefix = mix(prefix, static_cast<std::uint64_t>(tokens[position]));
    attended = mix(attended, prefix);
    if (position + 1 < tokens.size()) continue;
    std::vector<std::uint32_t> mask(mask_words(kVocabulary));
    if (!request.constraint || !request.constraint->fill_mask(mask)) mask.clear();
    tokens.push_back(token_of(with_penalties(attended, request.sampling, tokens), request.sampling,
                              request.logit_bias, mask));
    if (request.constraint) request.constraint->accept(tokens.back());
  }
  return {tokens.end() - static_cast<std::ptrdiff_t>(count), tokens.end()};
}

void ScriptedBackend::set_tokens(std::size_t sequence, std::size_t position,
                                 std::span<const TokenId> tokens) {
  checks_.set_tokens(sequence, position, tokens);
  std::ranges::copy(tokens, &sequences_[sequence].tokens[position]);
  ++counts_.token_uploads;
}

void ScriptedBackend::set_pages(std::size_t sequence, std::size_t first,
                                std::span<const std::int32_t> pages) {
  checks_.set_pages(sequence, first, pages);
  std::ranges::copy(pages, &sequences_[sequence].pages[first]);
  ++counts_.page_uploads;
}

void ScriptedBackend::set_window_pages(std::size_t sequence, std::size_t first,
                                       std::span<const std::int32_t> pages) {
  checks_.set_window_pages(sequence, first, pages);
  std::ranges::copy(pages, &sequences_[sequence].window_pages[first]);
  ++counts_.page_uploads;
}

void ScriptedBackend::set_sampling(std::size_t sequence, const Sampling& sampling) {
  checks_.set_sampling(sequence);
  sequences_[sequence].sampling = sampling;
  ++counts_.sampling_uploads;
}

void ScriptedBackend::set_biases(std::size_t sequence, std::span<const LogitBias> biases) {
  checks_.set_biases(sequence, biases);
  sequences_[sequence].biases.assign(biases.begin(), biases.end());
  ++counts_.sampling_uploads;
}

void ScriptedBackend::set_mask(std::size_t sequence, std::span<const std::uint32_t> mask) {
  checks_.set_mask(sequence, mask.size());
  sequences_[sequence].mask.assign(mask.begin(), mask.end());
  ++counts_.mask_uploads;
}

void ScriptedBackend::copy_page(std::size_t from, std::size_t to) {
  checks_.copy_page(from, to);
  for (Cache* cache : {&cache_, &layer_cache_}) copy_slots(cache->full, from, to);
  ++counts_.page_copies;
}

void ScriptedBackend::copy_window_page(std::size_t from, std::size_t to) {
  checks_.copy_window_page(from, to);
  for (Cache* cache : {&cache_, &layer_cache_}) copy_slots(cache->windowed, from, to);
  ++counts_.window_page_copies;
}

void ScriptedBackend::save_snapshot(std::size_t sequence, std::size_t slot) {
  checks_.save_snapshot(sequence, slot);
  snapshots_[slot] = sequences_[sequence].state;
  ++counts_.saves;
}

void ScriptedBackend::load_snapshot(std::size_t sequence, std::size_t slot) {
  checks_.load_snapshot(sequence, slot);
  sequences_[sequence].state = snapshots_[slot];
  ++counts_.restores;
}

void ScriptedBackend::save_state(std::size_t sequence, std::span<std::byte> state) {
  checks_.save_state(sequence, state.size());
  std::memcpy(state.data(), &sequences_[sequence].state, kStateBytes);
}

void ScriptedBackend::restore_state(std::size_t sequence, std::size_t position,
                                    std::span<const std::byte> state) {
  checks_.restore_state(sequence, position, state.size());
  std::memcpy(&sequences_[sequence].state, state.data(), kStateBytes);
}

std::uint64_t& ScriptedBackend::slot(Cache& cache, const Sequence& sequence, std::size_t position) {
  return cache.full[index_of(sequence.pages, position)];
}

std::uint64_t ScriptedBackend::take_in(Cache& cache, Row row, std::uint64_t prefix) {
  const Sequence& sequence = sequence_of(row);
  const auto position = static_cast<std::size_t>(row.position);
  const TokenId token = sequence.tokens[position];
  const bool spoilt = prefix == kSpoilt || token == kPoison;
  const std::uint64_t digest = spoilt ? kSpoilt : mix(prefix, static_cast<std::uint64_t>(token));
  if (window_ > 0) cache.windowed[index_of(sequence.window_pages, position)] = digest;
  return slot(cache, sequence, position) = digest;
}

/// As on a device, the whole batch has been stored before any row reads.
void ScriptedBackend::check_windows(Cache& cache, std::span<const Row> rows) {
  if (window_ == 0) return;
  for_each_sequence_run(rows, [&](std::size_t first, std::size_t count) {
    const Sequence& sequence = sequence_of(rows[first]);
    const auto last = static_cast<std::size_t>(rows[first + count - 1].position);
    for (auto position = static_cast<std::size_t>(window_start(rows[first].position, window_));
         position <= last; ++position) {
      if (cache.windowed[index_of(sequence.window_pages, position)] !=
          slot(cache, sequence, position)) {
        fail("the window of position {} has lost position {}", rows[first].position, position);
      }
    }
  });
}

void ScriptedBackend::submit(const Batch& batch) {
  checks_.submit(batch);
  if (on_submit) on_submit(batch.rows.size());
  last_rows_.assign(batch.rows.begin(), batch.rows.end());
  counts_.rows += batch.rows.size();
  hidden_.clear();
  for (const Row& row : batch.rows) {
    Sequence& sequence = sequence_of(row);
    const auto position = static_cast<std::size_t>(row.position);
    std::uint64_t prefix = 0;
    if (position > 0) prefix = recurrent_ ? sequence.state : slot(cache_, sequence, position - 1);
    sequence.state = take_in(cache_, row, prefix);
    hidden_.push_back(sequence.state);
  }
  check_windows(cache_, batch.rows);
  if (batch.verifies_drafts) {
    for_each_sequence_run(batch.rows, [&](std::size_t first, std::size_t count) {
      Sequence& sequence = sequence_of(batch.rows[first]);
      std::copy_n(&hidden_[first], count, sequence.checked.begin());
      sequence.state = sequence.checked[0];
    });
  }
  sample(cache_, batch.rows.last(batch.sample ? batch.outputs : 0), wrong_percent);
}

void ScriptedBackend::sample(Cache& cache, std::span<const Row> rows, std::uint64_t percent_wrong) {
  std::vector<TokenId>& sampled = results_[counts_.submitted++ % results_.size()];
  sampled.clear();
  for_each_sequence_run(rows, [&](std::size_t first, std::size_t count) {
    Sequence& sequence = sequence_of(rows[first]);
    std::span<const std::uint32_t> masks = sequence.mask;
    std::size_t length = 0;
    for (const Row& row : rows.subspan(first, count)) {
      length = static_cast<std::size_t>(row.position) + 1;
      std::uint64_t attended = sequence.sampling.seed;
      for (std::size_t position = 0; position < length; ++position) {
        attended = mix(attended, slot(cache, sequence, position));
      }
      attended = with_penalties(attended, sequence.sampling, {sequence.tokens.data(), length});
      if (mix(attended, 0) % 100 < percent_wrong) attended = mix(attended, 1);
      const std::span mask = masks.first(std::min(masks.size(), mask_words(kVocabulary)));
      masks = masks.subspan(mask.size());
      sampled.push_back(slot(cache, sequence, length - 1) == kSpoilt
                            ? kNonFiniteLogits
                            : token_of(attended, sequence.sampling, sequence.biases, mask));
    }
    sequence.tokens[length] = std::max(sampled.back(), 0);
  });
}

void ScriptedBackend::accept_drafts(std::size_t sequence, std::size_t count) {
  checks_.accept_drafts(sequence, count);
  if (count > 0) sequences_[sequence].state = sequences_[sequence].checked[count];
}

/// A row without a source takes the cache's word for it, so that any wrong draft is a fault.
void ScriptedBackend::feed(const DraftBatch& batch) {
  layer_hidden_.clear();
  for (const Row& row : batch.rows) {
    const std::int32_t source = batch.sources[layer_hidden_.size()];
    std::uint64_t prefix = 0;
    if (source != DraftBatch::kNoSource) {
      prefix = hidden_[static_cast<std::size_t>(source)];
    } else if (row.position > 0) {
      prefix = slot(layer_cache_, sequence_of(row), static_cast<std::size_t>(row.position) - 1);
    }
    layer_hidden_.push_back(take_in(layer_cache_, row, prefix));
  }
  check_windows(layer_cache_, batch.rows);
}

void ScriptedBackend::feed_draft_layer(const DraftBatch& batch) {
  checks_.feed_draft_layer(batch);
  feed(batch);
}

void ScriptedBackend::submit_to_draft_layer(const DraftBatch& batch) {
  checks_.submit_to_draft_layer(batch);
  if (on_submit) on_submit(batch.rows.size());
  feed(batch);
  hidden_.swap(layer_hidden_);
  sample(layer_cache_, batch.rows, wrong_layer_percent);
}

std::span<const TokenId> ScriptedBackend::collect() {
  checks_.collect();
  if (on_collect) on_collect();
  return results_[counts_.collected++ % results_.size()];
}

Logprobs ScriptedBackend::logprobs(std::size_t output) const {
  checks_.logprobs(output);
  const TokenId token = results_[(counts_.collected - 1) % results_.size()].at(output);
  const auto logprob = static_cast<float>(-token);
  return {.chosen = logprob, .count = 1, .top = {{token, logprob}}};
}

}  // namespace thinbit::test
