#include "engine/engine.h"

#include <algorithm>
#include <exception>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/portable.h"

namespace thinbit {
namespace {

/// The message of what `call` throws, if it does.
template <class Call>
std::optional<std::string> failure_of(Call call) {
  try {
    call();
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "the constraint failed";
  }
}

/// `visit` may end the job that it is given.
template <class Visit>
void for_each_job(Jobs& jobs, Visit visit) {
  for (auto next = jobs.begin(); next != jobs.end();) visit(*next++);
}

const Job* find_job(const Jobs& jobs, RequestId id) {
  const auto found = std::ranges::find(jobs, id, &Job::id);
  return found == jobs.end() ? nullptr : &*found;
}

/// Whether a further batch would overwrite logits that are yet to be read.
bool awaits_logits(const Job& job) {
  return job.request.logits && std::ranges::any_of(job.in_flight, [](const Job::Share& share) {
           return share.output.has_value();
         });
}

/// As TokenConstraint::fill_mask, but fails if no token of the vocabulary is allowed.
bool fill_mask(TokenConstraint& constraint, std::span<std::uint32_t> mask, std::size_t vocabulary) {
  std::ranges::fill(mask, 0U);
  if (!constraint.fill_mask(mask)) return false;
  mask.back() &= ~0U >> ((mask.size() * 32) - vocabulary);
  if (std::ranges::max(mask) == 0) fail("the constraint allows no token");
  return true;
}

}  // namespace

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
      capacity_(capacity),
      vocabulary_(vocabulary),
      recurrent_(state_bytes > 0),
      scheduler_(backend, capacity, recurrent_),
      planner_(capacity),
      mask_(mask_words(vocabulary)) {
  pending_.reserve(capacity.sequences);
  reported_.reserve(capacity.sequences);
}

// The last token that is generated is never computed, so it needs no position.
std::size_t Engine::positions_of(const Request& request) const {
  const std::size_t prompt = request.prompt.size();
  return prompt + std::min(request.max_tokens - 1, capacity_.context - prompt);
}

void Engine::check(const Request& request) const {
  check_prompt(request.prompt, capacity_.context, vocabulary_);
  check_sampling(request.sampling);
  check_biases(request.logit_bias, vocabulary_);
  if (request.max_tokens == 0) fail("a request must ask for at least one token");
  if (positions_of(request) > capacity_.pages * kPageTokens) {
    fail("the request may need {} positions, but the KV cache holds {}", positions_of(request),
         capacity_.pages * kPageTokens);
  }
}

RequestId Engine::submit(Request request) {
  check(request);
  Job job{.id = next_id_, .tokens = request.prompt, .positions = positions_of(request)};
  job.request = std::move(request);
  scheduler_.add(std::move(job));
  return next_id_++;
}

void Engine::cancel(RequestId id) {
  if (const Job* running = find_job(scheduler_.running(), id)) {
    end(*running, Finish::kCancelled);
  } else if (const Job* waiting = find_job(scheduler_.waiting(), id)) {
    report(*waiting).finish = Finish::kCancelled;
    scheduler_.remove_waiting(*waiting);
  }
}

std::size_t Engine::progress(RequestId id) const {
  const Job* job = find_job(scheduler_.running(), id);
  if (job == nullptr) return 0;
  std::size_t done = job->computed;
  for (const Job::Share& share : job->in_flight) done -= share.rows;
  return done;
}

Counters Engine::counters() const {
  Counters counters = scheduler_.counters();
  counters.generated_tokens = generated_;
  counters.batches = submitted_;
  counters.rows = rows_;
  return counters;
}

bool Engine::busy() const {
  return !scheduler_.waiting().empty() || !scheduler_.running().empty() || in_flight() > 0 ||
         !pending_.empty();
}

std::span<const Event> Engine::step() {
  admit();
  const std::size_t depth = backend_->is_asynchronous() ? kMaxBatchesInFlight : 1;
  while (in_flight() < depth) {
    if (!submit_batch()) break;
  }
  if (in_flight() > 0) collect_batch();
  // Two lists, so that the caller may cancel while it reads the events.
  reported_.swap(pending_);
  pending_.clear();
  return reported_;
}

bool Engine::submit_batch() {
  if (std::ranges::any_of(scheduler_.running(), awaits_logits)) return false;
  if (!scheduler_.provide_pages(in_flight() == 0)) return false;
  for_each_job(scheduler_.running(), [this](Job& job) { apply_constraint(job); });
  const auto batch = planner_.plan(scheduler_.running(), submitted_ % kMaxBatchesInFlight);
  if (!batch) return false;
  backend_->submit(*batch);
  ++submitted_;
  rows_ += batch->rows.size();
  scheduler_.take_snapshots();
  return true;
}

/// Sets the mask of the job's next token, unless that depends on a token still in flight.
void Engine::apply_constraint(Job& job) {
  TokenConstraint* constraint = job.request.constraint.get();
  if (constraint == nullptr) return;
  job.paced = constraint->free_tokens() < kMaxBatchesInFlight;
  if (job.held_back() || job.masked_output == job.next_output()) return;
  bool restricts = false;
  if (job.paced) {
    auto failure = failure_of([&] { restricts = fill_mask(*constraint, mask_, vocabulary_); });
    if (failure) return end(job, Finish::kConstraint, std::move(*failure));
  }
  scheduler_.set_mask(job, std::span(mask_).first(restricts ? mask_.size() : 0));
  job.masked_output = job.next_output();
}

// Rows of jobs that have ended meanwhile are ignored.
void Engine::collect_batch() {
  const std::span<const TokenId> sampled = backend_->collect();
  const std::size_t flight = collected_++ % kMaxBatchesInFlight;
  for_each_job(scheduler_.running(), [&](Job& job) {
    const std::optional<std::size_t> output = std::exchange(job.in_flight[flight], {}).output;
    if (output) accept(job, sampled[*output], *output);
  });
}

void Engine::accept(Job& job, TokenId token, std::size_t output) {
  if (token == kNonFiniteLogits) return end(job, Finish::kNonFinite, kNonFiniteMessage);
  const Request& request = job.request;
  job.tokens.push_back(token);
  if (request.constraint) {
    auto failure = failure_of([&] { request.constraint->accept(token); });
    if (failure) return end(job, Finish::kConstraint, std::move(*failure));
  }
  ++generated_;
  Event& event = report(job);
  event.token = token;
  if (request.sampling.logprobs) event.logprobs = backend_->logprobs(output);
  if (request.logits) {
    event.logits.resize(vocabulary_);
    backend_->read(*request.logits, output, event.logits);
  }
  if (std::ranges::find(request.end_tokens, token) != request.end_tokens.end()) {
    event.finish = Finish::kEndToken;
  } else if (job.tokens.size() - request.prompt.size() == request.max_tokens) {
    event.finish = Finish::kLength;
  } else if (job.tokens.size() > capacity_.context) {
    event.finish = Finish::kContextFull;
  }
  if (event.finish) scheduler_.finish(job, false);
}

Event& Engine::report(const Job& job) {
  return pending_.emplace_back(
      Event{.request = job.id, .reused = job.reused, .matched = job.matched});
}

void Engine::end(const Job& job, Finish finish, std::string error) {
  Event& event = report(job);
  event.finish = finish;
  event.error = std::move(error);
  scheduler_.finish(job, finish == Finish::kNonFinite);  // the cache may hold the cause
}

}  // namespace thinbit
