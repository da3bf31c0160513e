#include "engine/batch_planner.h"

#include <algorithm>

#include "base/error.h"
#include "engine/job_images.h"

namespace thinbit {
namespace {

/// The rows of its prompt that a job could use in one batch. A snapshot ends a chunk.
std::size_t wanted_rows(const Job& job) {
  if (job.backlog() <= 1) return 0;
  return job.stops.empty() ? job.backlog() : job.stops.back() - job.computed;
}

/// If every reply is in lockstep with its constraint, one batch of all beats two halves in turn.
bool should_wait(const Jobs& running) {
  return std::ranges::any_of(running, &Job::held_back) &&
         std::ranges::all_of(running,
                             [](const Job& job) { return job.lockstep && job.backlog() <= 1; });
}

/// Up to half of the room goes to prompts that fit in it whole, so that they need not wait for a
/// long one. The rest goes to the oldest.
void allot_prompt_rows(Jobs& running, std::size_t slot, std::size_t room) {
  std::size_t short_room = room / 2;
  for (Job& job : running) {
    if (job.backlog() > short_room) continue;
    const std::size_t count = job.in_flight[slot].rows = wanted_rows(job);
    short_room -= count;
    room -= count;
  }
  for (Job& job : running) {
    std::size_t& count = job.in_flight[slot].rows;
    if (count > 0) continue;
    const std::size_t wanted = wanted_rows(job);
    count = std::min(wanted, room);
    // With no prompt behind it to fill the next batch, a short tail would waste a whole pass.
    if (&job == &running.back() && wanted > room && wanted - room < room / 4) count = room / 2;
    room -= count;
  }
}

/// Makes a chunk that would end inside a bidirectional image reach its end, if older jobs leave the
/// `room`, and else stop before it. Younger jobs give way, or short prompts could starve an image.
void keep_images_whole(Jobs& running, std::size_t slot, std::size_t room) {
  for (Job& job : running) {
    std::size_t& count = job.in_flight[slot].rows;
    count = std::min(count, room);
    const ImageSpan* image = count > 0 ? span_cut_at(job.request, job.computed + count) : nullptr;
    if (image != nullptr) {
      const bool fits = image->end() - job.computed <= room;
      count = (fits ? image->end() : std::max(image->position, job.computed)) - job.computed;
    }
    room -= count;
  }
}

}  // namespace

BatchPlanner::BatchPlanner(const Capacity& capacity)
    : max_rows_(capacity.rows), max_outputs_(capacity.outputs) {
  if (max_outputs_ == 0) fail("a batch with no outputs cannot generate");
  sampling_.reserve(max_outputs_);
  rows_.reserve(max_rows_);
}

std::optional<Batch> BatchPlanner::plan(Jobs& running, std::size_t slot,
                                        std::size_t most_prompt_rows,
                                        const std::optional<StreamTurns>& turns) {
  if (should_wait(running)) return std::nullopt;
  sampling_.clear();
  rows_.clear();

  // Replies come first, so that no prompt can stall them. A prompt's last token is like theirs.
  std::size_t room = max_rows_;
  for (Job& job : running) {
    if (job.backlog() > 1 || job.computed == job.positions) continue;
    if (job.computed >= job.request.prompt.size()) room = std::max(max_rows_ / 4, kLeastMixedRows);
    const bool can_sample = !job.held_back() && !job.awaits_mask;
    if (can_sample && sampling_.size() < max_outputs_) sampling_.push_back(&job);
  }
  allot_prompt_rows(running, slot,
                    std::min({room, most_prompt_rows, max_rows_ - sampling_.size()}));
  keep_images_whole(running, slot, max_rows_ - sampling_.size());

  // Outputs end the batch, so only one prompt's rows can run on into them. The others keep their
  // last token for the next batch.
  Job* finishing = nullptr;
  for (Job& job : running) {
    std::size_t& count = job.in_flight[slot].rows;
    if (count > 0 && count == job.backlog()) {
      --count;
      if (finishing == nullptr && !job.awaits_mask && sampling_.size() < max_outputs_) {
        finishing = &job;
        continue;
      }
    }
    append(job, count);
  }
  if (finishing != nullptr) {
    append(*finishing, finishing->in_flight[slot].rows);
    sampling_.insert(sampling_.begin(), finishing);
  }
  if (turns && rows_.empty()) pause_all_but(turns->step_size(sampling_.size()), slot);
  for (std::size_t output = 0; Job* job : sampling_) {
    append(*job, 1);
    ++job->in_flight[slot].rows;
    job->in_flight[slot].output = output++;
  }
  if (rows_.empty()) return std::nullopt;
  return Batch{.rows = rows_, .outputs = sampling_.size(), .sample = !sampling_.empty()};
}

Batch BatchPlanner::plan_verify(Jobs& running, std::size_t slot) {
  rows_.clear();
  for (Job& job : running) {
    job.in_flight[slot] = {.rows = job.drafts.size() + 1, .output = rows_.size()};
    append(job, job.in_flight[slot].rows);
  }
  return {.rows = rows_, .outputs = rows_.size(), .sample = true, .verifies_drafts = true};
}

/// Pauses the jobs that were paused least recently. Round-robin by index could starve one, since
/// constrained jobs are ready only every second batch.
void BatchPlanner::pause_all_but(std::size_t streams, std::size_t slot) {
  while (sampling_.size() > streams) {
    const auto next = std::ranges::min_element(sampling_, {}, &Job::last_pause);
    (*next)->last_pause = ++pauses_;
    (*next)->in_flight[slot].paused = true;
    sampling_.erase(next);
  }
}

void BatchPlanner::append(Job& job, std::size_t count) {
  for (; count > 0; --count) rows_.push_back(job.row_at(job.computed++));
}

}  // namespace thinbit
