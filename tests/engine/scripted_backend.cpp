#include "engine/scripted_backend.h"

#include <algorithm>
#include <cstring>

namespace thinbit::test {
namespace {

std::uint64_t mix(std::uint64_t digest, std::uint64_t value) {
  digest = (digest + value + 1) * 0x9e3779b97f4a7c15ULL;
  return digest ^ digest >> 29;
}

TokenId token_of(std::uint64_t digest) {
  return static_cast<TokenId>(digest % ScriptedBackend::kPoison);
}

Model scripted_model(bool recurrent) {
  Model model{.vocabulary = ScriptedBackend::kVocabulary};
  if (recurrent) {  // whose state is two floats
    model.body.emplace_back(
        GatedDeltaNet{.input = 1, .value_heads = 2, .head_size = 1, .taps = 1, .output = 2});
  }
  return model;
}

}  // namespace

ScriptedBackend::ScriptedBackend(const Capacity& capacity, bool asynchronous, bool recurrent)
    : checks_(scripted_model(recurrent), capacity),
      asynchronous_(asynchronous),
      recurrent_(recurrent),
      sequences_(capacity.sequences,
                 {.tokens = std::vector<TokenId>(capacity.context + 1),
                  .pages = std::vector<std::int32_t>(ceil_div(capacity.context, kPageTokens))}),
      cache_(capacity.pages * kPageTokens) {
  for (std::vector<TokenId>& tokens : results_) tokens.reserve(capacity.outputs);
  last_rows_.reserve(capacity.rows);
}

std::vector<TokenId> ScriptedBackend::continuation(const Request& request, std::size_t count) {
  std::vector<TokenId> tokens = request.prompt;
  std::uint64_t prefix = 0;
  std::uint64_t attended = request.sampling.seed;
  for (std::size_t position = 0; tokens.size() < request.prompt.size() + count; ++position) {
    prefix = mix(prefix, static_cast<std::uint64_t>(tokens[position]));
    attended = mix(attended, prefix);
    if (position + 1 == tokens.size()) tokens.push_back(token_of(attended));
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

void ScriptedBackend::set_sampling(std::size_t sequence, const Sampling& sampling) {
  checks_.set_sampling(sequence);
  sequences_[sequence].sampling = sampling;
  ++counts_.sampling_uploads;
}

void ScriptedBackend::save_state(std::size_t sequence, std::span<std::byte> state) {
  checks_.save_state(sequence, state.size());
  std::memcpy(state.data(), &sequences_[sequence].state, kStateBytes);
  ++counts_.saves;
}

void ScriptedBackend::restore_state(std::size_t sequence, std::size_t position,
                                    std::span<const std::byte> state) {
  checks_.restore_state(sequence, position, state.size());
  std::memcpy(&sequences_[sequence].state, state.data(), kStateBytes);
  ++counts_.restores;
}

std::uint64_t& ScriptedBackend::slot(const Sequence& sequence, std::size_t position) {
  const auto page = static_cast<std::size_t>(sequence.pages[position / kPageTokens]);
  return cache_[(page * kPageTokens) + (position % kPageTokens)];
}

void ScriptedBackend::submit(const Batch& batch) {
  checks_.submit(batch);
  last_rows_.assign(batch.rows.begin(), batch.rows.end());
  counts_.rows += batch.rows.size();
  for (const Row& row : batch.rows) {
    Sequence& sequence = sequences_[static_cast<std::size_t>(row.sequence)];
    const auto position = static_cast<std::size_t>(row.position);
    std::uint64_t prefix = 0;
    if (position > 0) prefix = recurrent_ ? sequence.state : slot(sequence, position - 1);
    sequence.state = mix(prefix, static_cast<std::uint64_t>(sequence.tokens[position]));
    slot(sequence, position) = sequence.state;
  }

  std::vector<TokenId>& sampled = results_[counts_.submitted++ % results_.size()];
  sampled.clear();
  for (const Row& row : batch.rows.last(batch.sample ? batch.outputs : 0)) {
    Sequence& sequence = sequences_[static_cast<std::size_t>(row.sequence)];
    const auto length = static_cast<std::size_t>(row.position) + 1;
    std::uint64_t attended = sequence.sampling.seed;
    bool poisoned = false;
    for (std::size_t position = 0; position < length; ++position) {
      attended = mix(attended, slot(sequence, position));
      poisoned = poisoned || sequence.tokens[position] == kPoison;
    }
    sequence.tokens[length] = poisoned ? 0 : token_of(attended);
    sampled.push_back(poisoned ? kNonFiniteLogits : sequence.tokens[length]);
  }
}

std::span<const TokenId> ScriptedBackend::collect() {
  checks_.collect();
  return results_[counts_.collected++ % results_.size()];
}

}  // namespace thinbit::test
