#include "engine/engine.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/portable.h"

namespace thinbit {

Capacity full_capacity(std::size_t sequences, std::size_t context, std::size_t rows) {
  if (context == 0 || context > kMaxContext) {
    fail("the context must hold 1 to {} tokens, not {}", kMaxContext, context);
  }
  return {.sequences = sequences,
          .context = context,
          .pages = sequences * ceil_div(context, kPageTokens),
          .rows = rows,
          .outputs = std::min(sequences, rows)};
}

Engine::Engine(Backend& backend, const Capacity& capacity, std::size_t vocabulary,
               std::size_t state_bytes)
    : backend_(&backend),
      context_(capacity.context),
      vocabulary_(vocabulary),
      state_bytes_(state_bytes),
      scheduler_(capacity, is_recurrent()),
      saved_states_(capacity.sequences) {
  pending_.reserve(capacity.sequences);
  reported_.reserve(capacity.sequences);
}

RequestId Engine::submit(Request request) {
  check_prompt(request.prompt, context_, vocabulary_);
  check_sampling(request.sampling);
  if (request.max_tokens == 0) fail("a request must ask for at least one token");
  return scheduler_.add(std::move(request));
}

void Engine::cancel(RequestId id) {
  if (const auto event = scheduler_.cancel(id)) pending_.push_back(*event);
}

void Engine::admit() {
  while (const auto admission = scheduler_.admit()) {
    upload(*admission);
    save_states();
  }
}

std::span<const Event> Engine::step() {
  admit();
  while (const auto batch = scheduler_.plan()) {
    backend_->submit(*batch);
    save_states();
    if (!backend_->is_asynchronous()) break;
  }
  if (scheduler_.in_flight() > 0) scheduler_.record(backend_->collect(), pending_);
  // Two lists, so that the caller may cancel while it reads the events.
  reported_.swap(pending_);
  pending_.clear();
  return reported_;
}

void Engine::upload(const Admission& admission) {
  const std::size_t sequence = admission.sequence;
  backend_->set_tokens(sequence, admission.first_token, admission.tokens);
  if (!admission.pages.empty()) {
    backend_->set_pages(sequence, admission.first_page, admission.pages);
  }
  if (admission.sampling) backend_->set_sampling(sequence, *admission.sampling);
  if (admission.restores_state) {
    backend_->restore_state(sequence, admission.first_token, saved_states_[sequence]);
  }
}

void Engine::save_states() {
  while (const auto sequence = scheduler_.next_save()) {
    saved_states_[*sequence].resize(state_bytes_);
    backend_->save_state(*sequence, saved_states_[*sequence]);
  }
}

}  // namespace thinbit
