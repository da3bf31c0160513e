#include "engine/engine.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <optional>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/portable.h"
#include "engine/job_images.h"
#include "model/sampling_choices.h"

namespace thinbit {
namespace {

constexpr std::chrono::microseconds kMaskPollInterval{100};
constexpr std::chrono::milliseconds kImagePollInterval{2};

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

bool has_mask_ready(const Job& job) {
  return !job.request.constraint || job.request.constraint->is_ready();
}

/// Whether a further batch would overwrite logits that are yet to be read.
bool awaits_logits(const Job& job) {
  return job.request.logits && std::ranges::any_of(job.in_flight, [](const Job::InFlight& part) {
           return part.output.has_value();
         });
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
               std::size_t state_bytes, Speculation speculation, std::optional<StreamTurns> turns)
    : backend_(&backend),
      capacity_(capacity),
      vocabulary_(vocabulary),
      recurrent_(state_bytes > 0),
      scheduler_(backend, capacity, recurrent_),
      planner_(capacity),
      turns_(std::move(turns)),
      masks_(vocabulary, capacity.drafts) {
  if (capacity.drafts > 0 && (speculation.lookup || speculation.drafter)) {
    speculator_.emplace(std::move(speculation), capacity, vocabulary);
  }
  pending_.reserve(std::max(capacity.sequences, capacity.outputs));
  reported_.reserve(pending_.capacity());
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
  if (const std::vector<TokenId>& forced = request.forced_tokens; !forced.empty()) {
    if (forced.size() != request.max_tokens || request.constraint) {
      fail("a request with forced tokens needs one for each of max_tokens, and no constraint");
    }
    check_prompt(forced, forced.size(), vocabulary_);
  }
  for (const PromptImage& image : request.images) {
    if (image.spans.back().end() >= request.prompt.size()) fail("a prompt cannot end in an image");
    const std::size_t rows = image.spans.front().length + capacity_.sequences;
    if (image.bidirectional && rows > capacity_.rows) {
      fail("an image needs batches of {} tokens, but they have {}: raise -b", rows, capacity_.rows);
    }
  }
  if (positions_of(request) > capacity_.pages * kPageTokens) {
    fail("the request may need {} positions, but the KV cache holds {}", positions_of(request),
         capacity_.pages * kPageTokens);
  }
}

RequestId Engine::submit(Request request) {
  check(request);
  Job job{.id = next_id_,
          .tokens = request.prompt,
          .image_keys = cache_keys_with_images(request),
          .positions = positions_of(request)};
  job.request = std::move(request);
  scheduler_.add(std::move(job));
  return next_id_++;
}

void Engine::cancel(RequestId id) {
  if (const Job* running = find_job(scheduler_.running(), id)) {
    report(*running).finish = Finish::kCancelled;
    scheduler_.finish(*running, false);
  } else if (const Job* waiting = find_job(scheduler_.waiting(), id)) {
    report(*waiting).finish = Finish::kCancelled;
    scheduler_.remove_waiting(*waiting);
  }
}

std::size_t Engine::progress(RequestId id) const {
  const Job* job = find_job(scheduler_.running(), id);
  if (job == nullptr) return 0;
  std::size_t done = job->computed;
  for (const Job::InFlight& part : job->in_flight) done -= part.rows;
  return done;
}

Counters Engine::counters() const {
  Counters counters = scheduler_.counters();
  counters.generated_tokens = generated_;
  counters.drafted_tokens = drafted_;
  counters.accepted_tokens = accepted_;
  counters.batches = submitted_;
  counters.rows = rows_;
  counters.offload = backend_->offload_counters();
  return counters;
}

bool Engine::busy() const {
  return !scheduler_.waiting().empty() || !scheduler_.running().empty() || in_flight() > 0 ||
         !pending_.empty();
}

void Engine::admit() {
  scheduler_.admit();
  for (auto next = scheduler_.waiting().begin(); next != scheduler_.waiting().end();) {
    const Job& job = *next++;
    if (job.encoder_error.empty()) continue;
    Event& event = report(job);
    event.finish = Finish::kEncoder;
    event.error = job.encoder_error;
    scheduler_.remove_waiting(job);
  }
  if (!speculator_) return;
  for (Job& job : scheduler_.running()) {
    if (std::exchange(job.known_to_speculator, true)) continue;
    speculator_->begin(job, scheduler_.running().size() == 1);
  }
}

std::span<const Event> Engine::step() {
  admit();
  if (!speculate()) {
    const std::size_t depth = backend_->is_asynchronous() ? kMaxBatchesInFlight : 1;
    while (in_flight() < depth) {
      if (!submit_batch()) break;
    }
  }
  if (in_flight() > 0) {
    collect_batch();
  } else if (std::ranges::any_of(scheduler_.running(), &Job::awaits_mask)) {
    std::this_thread::sleep_for(kMaskPollInterval);
  } else if (scheduler_.running().empty() && !scheduler_.waiting().empty()) {
    std::this_thread::sleep_for(kImagePollInterval);
  }
  // Two lists, so that the caller may cancel while it reads the events.
  reported_.swap(pending_);
  pending_.clear();
  return reported_;
}

/// Whether drafts would pay. If so it submits them, unless their last token is still in flight.
bool Engine::speculate() {
  Jobs& running = scheduler_.running();
  if (!speculator_ || !std::ranges::all_of(running, has_mask_ready)) return false;
  if (in_flight() > 0) return speculator_->plan(running);
  scheduler_.provide_pages(true);
  if (!speculator_->plan(running)) return false;

  for (Job& job : running) {
    scheduler_.set_mask(job, {});  // a draft layer would sample under the last token's
    job.masked_output.reset();
  }
  speculator_->draft();
  for_each_job(running, [this](Job& job) { apply_constraint(job); });
  if (running.empty()) return true;
  for (const Job& job : running) {
    if (!job.drafts.empty()) backend_->set_tokens(job.sequence, job.tokens.size(), job.drafts);
  }
  launch(planner_.plan_verify(running, submitted_ % kMaxBatchesInFlight));
  return true;
}

bool Engine::submit_batch() {
  if (std::ranges::any_of(scheduler_.running(), awaits_logits)) return false;
  if (!scheduler_.provide_pages(in_flight() == 0)) return false;
  for_each_job(scheduler_.running(), [this](Job& job) { apply_constraint(job); });
  const auto batch = planner_.plan(scheduler_.running(), submitted_ % kMaxBatchesInFlight,
                                   scheduler_.most_prompt_rows(), turns_);
  if (!batch) return false;
  scheduler_.extend_windows();
  launch(*batch);
  if (speculator_) speculator_->after_batch(batch->rows, scheduler_.running());
  scheduler_.take_snapshots();
  return true;
}

void Engine::launch(const Batch& batch) {
  if (speculator_) speculator_->before_batch(batch.rows);
  backend_->submit(batch);
  const std::size_t slot = submitted_++ % kMaxBatchesInFlight;
  batches_[slot] = batch;
  rows_ += batch.rows.size();
  for (const Job& job : scheduler_.running()) force_token(job, slot);
}

/// Queues a forced token over the one that the batch in `slot` samples, without waiting for that.
void Engine::force_token(const Job& job, std::size_t slot) {
  const std::span forced(job.request.forced_tokens);
  if (forced.empty() || !job.in_flight[slot].output || job.computed == job.positions) return;
  backend_->set_tokens(job.sequence, job.computed,
                       forced.subspan(job.computed - job.request.prompt.size(), 1));
}

/// Sets the mask of the job's next token, unless that depends on a token still in flight.
void Engine::apply_constraint(Job& job) {
  const TokenConstraint* constraint = job.request.constraint.get();
  if (constraint == nullptr) return;
  job.lockstep = constraint->free_tokens() < kMaxBatchesInFlight;
  if (job.held_back() || job.masked_output == job.next_output()) return;
  job.awaits_mask = !has_mask_ready(job);
  if (job.awaits_mask) return;
  std::span<const std::uint32_t> masks;
  if (auto failure = failure_of([&] { masks = masks_.for_next_rows(job); })) {
    report_end(job, Finish::kConstraint, std::move(*failure));
    return release_if_ended(job);
  }
  scheduler_.set_mask(job, masks);
  job.masked_output = job.next_output();
}

void Engine::time_batch(std::size_t slot) {
  const Batch& batch = batches_[slot];
  const bool has_prompts = batch.outputs < batch.rows.size();
  if (turns_) turns_->time_batch(has_prompts || batch.verifies_drafts ? 0 : batch.outputs);
  if (!speculator_) return;
  const Jobs& running = scheduler_.running();
  const auto paused = static_cast<std::size_t>(std::ranges::count_if(
      running, [slot](const Job& job) { return job.in_flight[slot].paused; }));
  const std::size_t streams = batch.verifies_drafts ? running.size() : batch.outputs + paused;
  speculator_->time_batch(has_prompts ? 0 : streams, batch.outputs);
}

// Rows of jobs that have ended meanwhile are ignored.
void Engine::collect_batch() {
  const std::span<const TokenId> sampled = backend_->collect();
  const std::size_t slot = collected_++ % kMaxBatchesInFlight;
  const Batch& batch = batches_[slot];
  Jobs& running = scheduler_.running();
  time_batch(slot);
  for (Job& job : running) {
    const std::optional<std::size_t> output = std::exchange(job.in_flight[slot], {}).output;
    if (!output) continue;
    job.drafted += job.drafts.size();
    accept(job, sampled[*output], *output);
    if (!job.drafts.empty()) accept_drafts(job, sampled, *output);
  }
  if (batch.verifies_drafts) speculator_->after_batch(batch.rows, running);
  for_each_job(running, [this](const Job& job) { release_if_ended(job); });
}

/// Goes on from the certain row's `output` for as long as the drafts were right, and takes back the
/// rows that are left.
void Engine::accept_drafts(Job& job, std::span<const TokenId> sampled, std::size_t output) {
  const std::size_t drafts = job.drafts.size();
  std::size_t count = 0;
  bool wrong = false;
  for (; count < drafts && !job.finish; ++count) {
    wrong = job.drafts[count] != job.tokens.back();
    if (wrong) break;
    ++output;
    bool accepted = has_mask_ready(job);  // if not, the token is drawn again under the true mask
    if (accepted && job.request.constraint) {
      auto failure = failure_of([&] { accepted = masks_.accepts(job, sampled[output]); });
      if (failure) report_end(job, Finish::kConstraint, std::move(*failure));
    }
    if (!accepted || job.finish) break;
    ++job.accepted;
    accept(job, sampled[output], output);
  }
  speculator_->score(job, count, wrong);
  drafted_ += drafts;
  accepted_ += count;
  job.drafts.clear();
  job.computed -= drafts - count;
  backend_->accept_drafts(job.sequence, count);
  if (count < drafts && !job.finish) {
    backend_->set_tokens(job.sequence, job.computed, std::span(job.tokens).last(1));
  }
}

void Engine::accept(Job& job, TokenId token, std::size_t output) {
  if (token == kNonFiniteLogits) return report_end(job, Finish::kNonFinite, kNonFiniteMessage);
  const Request& request = job.request;
  if (!request.forced_tokens.empty()) {
    token = request.forced_tokens[job.tokens.size() - request.prompt.size()];
  }
  job.append(token);
  scheduler_.note_marker(job);
  if (request.constraint) {
    auto failure = failure_of([&] { request.constraint->accept(token); });
    if (failure) return report_end(job, Finish::kConstraint, std::move(*failure));
  }
  if (speculator_) speculator_->follow(job);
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
  job.finish = event.finish;
}

Event& Engine::report(const Job& job) {
  return pending_.emplace_back(Event{.request = job.id,
                                     .reused = job.reused,
                                     .matched = job.matched,
                                     .drafted = job.drafted,
                                     .accepted = job.accepted});
}

void Engine::report_end(Job& job, Finish finish, std::string error) {
  Event& event = report(job);
  event.finish = job.finish = finish;
  event.error = std::move(error);
}

void Engine::release_if_ended(const Job& job) {
  // The cache may hold the cause of non-finite logits.
  if (job.finish) scheduler_.finish(job, job.finish == Finish::kNonFinite);
}

}  // namespace thinbit
