#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/portable.h"

namespace thinbit {

Scheduler::Scheduler(const Capacity& capacity, bool recurrent)
    : capacity_(capacity),
      recurrent_(recurrent),
      pool_(capacity.pages),
      sequences_(capacity.sequences) {
  if (capacity.outputs == 0) fail("a batch with no outputs cannot generate");
  for (Plan& plan : plans_) {
    plan.rows.reserve(capacity.rows);
    plan.outputs.reserve(capacity.outputs);
  }
}

RequestId Scheduler::add(Request request) {
  // The last token that is generated is never computed, so it needs no position.
  const std::size_t prompt = request.prompt.size();
  const std::size_t positions =
      prompt + std::min(request.max_tokens - 1, capacity_.context - prompt);
  if (ceil_div(positions, kPageTokens) > capacity_.pages) {
    fail("the request may need {} positions, but the KV cache holds {}", positions,
         capacity_.pages * kPageTokens);
  }
  waiting_.push_back({.id = ++last_id_, .request = std::move(request), .positions = positions});
  return last_id_;
}

std::optional<Event> Scheduler::cancel(RequestId id) {
  Event event{.request = id, .finish = Finish::kCancelled};
  if (std::erase_if(waiting_, [id](const Job& job) { return job.id == id; }) > 0) return event;
  const std::optional<std::size_t> index = sequence_of(id);
  if (!index) return std::nullopt;
  event.reused = sequences_[*index].job.reused;
  stop(*index);
  return event;
}

std::optional<std::size_t> Scheduler::sequence_of(RequestId id) const {
  const auto found =
      std::ranges::find(running_, id, [&](std::size_t index) { return sequences_[index].job.id; });
  return found == running_.end() ? std::nullopt : std::optional(*found);
}

std::size_t Scheduler::progress(RequestId id) const {
  const std::optional<std::size_t> index = sequence_of(id);
  if (!index) return 0;
  const Sequence& sequence = sequences_[*index];
  std::size_t done = sequence.computed;
  for (std::size_t batch = recorded_; batch < planned_; ++batch) {
    for (const Row& row : plans_[batch % kMaxBatchesInFlight].rows) {
      if (std::cmp_equal(row.sequence, *index)) {
        done = std::min(done, static_cast<std::size_t>(row.position));
      }
    }
  }
  return done;
}

std::size_t Scheduler::reusable(const Sequence& sequence, const Request& request) const {
  const auto common = static_cast<std::size_t>(
      std::ranges::mismatch(request.prompt, sequence.tokens).in1 - request.prompt.begin());
  // The prompt's last token is always computed, for its logits.
  const std::size_t most = std::min({common, request.prompt.size() - 1, request.max_reuse});
  if (sequence.computed <= most) return sequence.computed;
  if (!recurrent_) return most;
  return sequence.saved <= most ? sequence.saved : 0;
}

/// The one with the most to reuse, and among those the one with the least to lose.
std::optional<std::size_t> Scheduler::best_idle_sequence(const Request& request) const {
  std::optional<std::size_t> best;
  std::pair<std::size_t, std::size_t> best_merit;
  for (std::size_t index = 0; index < sequences_.size(); ++index) {
    const Sequence& sequence = sequences_[index];
    if (sequence.running) continue;
    const std::pair merit{reusable(sequence, request), capacity_.context - sequence.computed};
    if (!best || merit > best_merit) {
      best = index;
      best_merit = merit;
    }
  }
  return best;
}

/// Drops the caches of other idle sequences until `sequence` can grow to `pages`, if that helps.
bool Scheduler::make_room(const Sequence& sequence, std::size_t pages) {
  std::size_t obtainable = pool_.available();
  for (const Sequence& other : sequences_) {
    if (!other.running) obtainable += other.pages.size();
  }
  if (obtainable < pages) return false;
  for (Sequence& other : sequences_) {
    if (sequence.pages.size() + pool_.available() >= pages) break;
    if (other.running || &other == &sequence) continue;
    other.forget();
    pool_.resize(other.pages, 0);
  }
  return true;
}

std::optional<Admission> Scheduler::admit() {
  if (waiting_.empty()) return std::nullopt;
  const std::optional<std::size_t> index = best_idle_sequence(waiting_.front().request);
  const std::size_t pages = ceil_div(waiting_.front().positions, kPageTokens);
  if (!index || !make_room(sequences_[*index], pages)) return std::nullopt;

  Sequence& sequence = sequences_[*index];
  Job& job = sequence.job = std::move(waiting_.front());
  waiting_.pop_front();
  job.reused = reusable(sequence, job.request);
  const bool restores = recurrent_ && job.reused != 0 && job.reused != sequence.computed;
  sequence.computed = job.reused;
  if (sequence.saved > job.reused) sequence.saved = 0;
  const std::size_t save_at =
      job.request.boundaries.empty()
          ? 0
          : std::min(job.request.boundaries.back(), job.request.prompt.size() - 1);
  if (recurrent_ && save_at >= job.reused && save_at != sequence.saved) job.save_at = save_at;
  sequence.tokens.reserve(job.positions + 1);
  sequence.tokens.assign(job.request.prompt.begin(), job.request.prompt.end());
  const std::size_t kept_pages = std::min(sequence.pages.size(), pages);
  pool_.resize(sequence.pages, pages);
  sequence.running = true;
  running_.push_back(*index);

  Admission admission{.sequence = *index,
                      .first_token = job.reused,
                      .tokens = std::span(sequence.tokens).subspan(job.reused),
                      .first_page = kept_pages,
                      .pages = std::span(sequence.pages).subspan(kept_pages),
                      .restores_state = restores};
  if (sequence.sampling != job.request.sampling) {
    admission.sampling = sequence.sampling = job.request.sampling;
  }
  return admission;
}

std::optional<std::size_t> Scheduler::next_save() {
  for (const std::size_t index : running_) {
    Sequence& sequence = sequences_[index];
    if (sequence.job.save_at == 0 || sequence.job.save_at != sequence.computed) continue;
    sequence.saved = std::exchange(sequence.job.save_at, 0);
    return index;
  }
  return std::nullopt;
}

std::optional<Batch> Scheduler::plan() {
  if (in_flight() == kMaxBatchesInFlight) return std::nullopt;
  Plan& plan = plans_[planned_ % kMaxBatchesInFlight];
  plan.rows.clear();
  plan.outputs.clear();

  // Replies come first, so that no prompt can stall them. A prompt's last token is like theirs.
  for (const std::size_t index : running_) {
    if (plan.outputs.size() == capacity_.outputs) break;
    const Sequence& sequence = sequences_[index];
    if (sequence.prompt_left() <= 1 && sequence.computed < sequence.job.positions) {
      plan.outputs.push_back({.row = next_row(index), .request = sequence.job.id});
    }
  }
  plan_prompts(plan);
  for (const Output& output : plan.outputs) plan.rows.push_back(output.row);
  if (plan.rows.empty()) return std::nullopt;
  ++planned_;
  return Batch{.rows = plan.rows, .outputs = plan.outputs.size(), .sample = !plan.outputs.empty()};
}

Row Scheduler::next_row(std::size_t index) {
  return {.sequence = static_cast<std::int32_t>(index),
          .position = static_cast<std::int32_t>(sequences_[index].computed++)};
}

/// Shares the rows that the outputs leave among the prompts, oldest first.
void Scheduler::plan_prompts(Plan& plan) {
  std::size_t room = capacity_.rows - plan.outputs.size();
  const bool may_finish = plan.outputs.size() < capacity_.outputs;
  std::size_t finished_rows = 0;
  for (const std::size_t index : running_) {
    const Sequence& sequence = sequences_[index];
    const std::size_t left = sequence.prompt_left();
    if (left <= 1) continue;
    // Outputs end the batch, so only one prompt's rows can run on into them. The others keep their
    // last token for the next batch.
    const bool saves = sequence.job.save_at != 0;
    const bool finishes = may_finish && !saves && plan.rows.empty() && left <= room;
    std::size_t count = std::min(left - 1, room);
    // With no prompt behind it to fill the next batch, a short tail would waste a whole pass.
    if (index == running_.back() && left > room && left - room < room / 4) count = room / 2;
    if (saves) count = std::min(count, sequence.job.save_at - sequence.computed);
    for (std::size_t i = 0; i < count; ++i) plan.rows.push_back(next_row(index));
    room -= count;
    if (finishes) {
      plan.outputs.insert(plan.outputs.begin(),
                          {.row = next_row(index), .request = sequence.job.id});
      --room;
      finished_rows = count;
    }
  }
  // The prompt that finished was the first, and belongs next to its output.
  std::ranges::rotate(plan.rows, plan.rows.begin() + static_cast<std::ptrdiff_t>(finished_rows));
}

void Scheduler::record(std::span<const TokenId> sampled, std::vector<Event>& events) {
  const Plan& plan = plans_[recorded_++ % kMaxBatchesInFlight];
  for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
    const auto index = static_cast<std::size_t>(plan.outputs[i].row.sequence);
    const Sequence& sequence = sequences_[index];
    // Otherwise the row was planned before its request was known to have ended.
    if (sequence.running && sequence.job.id == plan.outputs[i].request) {
      events.push_back(accept(index, sampled[i]));
    }
  }
}

Event Scheduler::accept(std::size_t index, TokenId token) {
  Sequence& sequence = sequences_[index];
  const Request& request = sequence.job.request;
  Event event{.request = sequence.job.id, .reused = sequence.job.reused};
  if (token == kNonFiniteLogits) {
    event.finish = Finish::kNonFinite;
    sequence.forget();  // the cache may hold the cause
  } else {
    event.token = token;
    sequence.tokens.push_back(token);
    if (std::ranges::find(request.end_tokens, token) != request.end_tokens.end()) {
      event.finish = Finish::kEndToken;
    } else if (sequence.tokens.size() - request.prompt.size() == request.max_tokens) {
      event.finish = Finish::kLength;
    } else if (sequence.tokens.size() > capacity_.context) {
      event.finish = Finish::kContextFull;
    }
  }
  if (event.finish) stop(index);
  return event;
}

void Scheduler::stop(std::size_t index) {
  sequences_[index].running = false;
  std::erase(running_, index);
}

}  // namespace thinbit
