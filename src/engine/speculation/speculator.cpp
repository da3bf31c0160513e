#include "engine/speculation/speculator.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "base/stopwatch.h"

namespace thinbit {
namespace {

/// Prior acceptance rates for n-gram matches of 3, 4 to 7, 8 to 15, 16 to 31 and more tokens.
constexpr std::array kLookupPriors{0.25, 0.45, 0.7, 0.85, 0.95};
constexpr double kDrafterPrior = 0.7;
constexpr double kAcceptanceWindow = 32;

/// Times and chances are rough, so a smaller gain is not worth having.
constexpr double kLeastSpeedUp = 1.05;
/// A backlog has to pay for itself within so many tokens.
constexpr std::size_t kHorizon = 256;
/// Fewer rows than this say little about the time of many.
constexpr std::size_t kLeastTimedBacklog = 48;

std::size_t class_of(std::size_t match) {
  return std::min<std::size_t>(std::bit_width(match) - 2, kLookupPriors.size() - 1);
}

}  // namespace

Capacity with_drafts(Capacity capacity, std::size_t drafts) {
  const std::size_t rows = std::min(capacity.sequences * (drafts + 1), kMaxVerifiedRows);
  capacity.outputs = std::min(std::max(capacity.outputs, rows), capacity.rows);
  capacity.drafts = std::min(drafts, capacity.outputs - 1);
  return capacity;
}

Speculator::Speculator(Speculation speculation, const Capacity& capacity, std::size_t vocabulary)
    : speculation_(std::move(speculation)),
      most_drafts_(capacity.drafts),
      most_rows_(std::min(capacity.outputs, kMaxVerifiedRows)),
      vocabulary_(vocabulary),
      sequences_(capacity.sequences),
      drafter_acceptance_(kDrafterPrior, kAcceptanceWindow),
      costs_(most_rows_, speculation_.guessed_costs) {
  if (!speculation_.clock) speculation_.clock = [watch = Stopwatch()] { return watch.seconds(); };
  for (const double prior : kLookupPriors)
    lookup_acceptance_.emplace_back(prior, kAcceptanceWindow);
  proposals_.reserve(most_rows_);
  tried_.reserve(most_rows_);
  chosen_.reserve(most_rows_);
  requests_.reserve(most_rows_);
}

void Speculator::begin(Job& job, bool is_alone) {
  job.drafts.reserve(most_drafts_);
  if (speculation_.lookup) sequences_[job.sequence].lookup.restart(job.tokens, job.positions + 1);
  if (speculation_.drafter) speculation_.drafter->begin(job);
  if (!is_alone) return;
  costs_.forget_plain();
  lap();
}

void Speculator::follow(const Job& job) {
  if (!speculation_.lookup) return;
  NgramLookup& lookup = sequences_[job.sequence].lookup;
  if (lookup.match() > 0) {
    const std::span before = std::span(job.tokens).first(job.tokens.size() - 1);
    lookup_acceptance_[class_of(lookup.match())].record(lookup.guess(before) == job.tokens.back());
  }
  lookup.advance(job.tokens);
}

void Speculator::before_batch(std::span<const Row> rows) {
  if (speculation_.drafter) speculation_.drafter->before_batch(rows);
}

void Speculator::after_batch(std::span<const Row> rows, const Jobs& running) {
  if (speculation_.drafter) speculation_.drafter->after_batch(rows, running);
}

double Speculator::lap() {
  const double now = speculation_.clock();
  return now - std::exchange(lap_start_, now);
}

void Speculator::time_batch(std::size_t streams, std::size_t rows) {
  const double seconds = lap();
  drafter_acceptance_.fade();
  if (streams == 0 || !speculation_.adaptive) return;
  if (rows <= streams) {
    costs_.record_plain(streams,
                        seconds * static_cast<double>(streams) / static_cast<double>(rows));
  } else {
    costs_.record_verify(streams, rows, seconds);
  }
}

void Speculator::score(const Job& job, std::size_t right, bool wrong) {
  if (!sequences_[job.sequence].from_drafter) return;
  for (std::size_t draft = 0; draft < right; ++draft) drafter_acceptance_.record(true);
  if (wrong) drafter_acceptance_.record(false);
}

std::size_t Speculator::most_rows(std::size_t streams) const {
  const bool exact = speculation_.only_exact || streams <= speculation_.exact_rows;
  return exact ? std::min(most_rows_, speculation_.exact_rows) : most_rows_;
}

bool Speculator::plan(Jobs& running) {
  const std::size_t streams = running.size();
  const auto is_prompt = [](const Job& job) { return job.backlog() > 1; };
  if (streams == 0 || streams >= most_rows(streams) || std::ranges::any_of(running, is_prompt))
    return false;
  if (speculation_.adaptive && !costs_.knows_plain(streams)) return false;
  proposals_.clear();
  for (Job& job : running) proposals_.push_back(propose(job, streams));
  chosen_.clear();
  best_speed_ = speculation_.adaptive ? kLeastSpeedUp : 1;
  for (std::size_t steps = 0; steps <= (speculation_.drafter ? most_drafts_ : 0); ++steps) {
    choose(steps);
  }
  return !chosen_.empty();
}

Speculator::Proposal Speculator::propose(Job& job, std::size_t streams) const {
  Proposal proposal{.job = &job};
  const std::size_t first = job.next_output() + 1;
  const std::size_t room = std::min({job.paged_positions() - std::min(first, job.paged_positions()),
                                     most_drafts_, job.request.most_drafts});
  if (room == 0) return proposal;
  const double mask_holds = job.request.constraint ? job.mask_acceptance.chance() : 1;
  const auto fill = [&](Proposal::Chances& chances, auto chance_of) {
    double chance = 1;
    for (std::size_t draft = 0; draft < room; ++draft) {
      chances[draft] = chance *= chance_of(draft) * mask_holds;
    }
  };
  if (const std::size_t match = sequences_[job.sequence].lookup.match(); match > 0) {
    fill(proposal.looked_up,
         [&](std::size_t draft) { return lookup_acceptance_[class_of(match + draft)].chance(); });
  }
  if (const auto backlog =
          speculation_.drafter ? speculation_.drafter->backlog(job) : std::nullopt) {
    fill(proposal.drafted, [&](std::size_t /*draft*/) { return drafter_acceptance_.chance(); });
    proposal.catching_up = static_cast<double>(*backlog) * costs_.catch_up_row(streams) /
                           static_cast<double>(std::min(job.positions - first, kHorizon));
  }
  return proposal;
}

/// Gives each job the better of its look-up and so many `steps` of the drafter, with no drafts yet.
/// Returns the cost of their backlogs, for each token.
double Speculator::start_choices(std::size_t steps) {
  const auto expected = [&](const Proposal::Chances& chances) {
    return std::reduce(chances.begin(), chances.begin() + static_cast<std::ptrdiff_t>(steps));
  };
  double catching_up = 0;
  tried_.clear();
  for (const Proposal& proposal : proposals_) {
    tried_.push_back({.from_drafter = expected(proposal.drafted) > expected(proposal.looked_up)});
    if (tried_.back().from_drafter) catching_up += proposal.catching_up;
  }
  return catching_up;
}

/// Adds the likeliest drafts one by one, and keeps any batch that beats the best so far.
void Speculator::choose(std::size_t steps) {
  const std::size_t streams = proposals_.size();
  const double catching_up = start_choices(steps);
  const double drafting = static_cast<double>(steps) * costs_.draft_step(streams);
  const auto next_chance = [&](std::size_t index) {
    const auto [count, from_drafter] = tried_[index];
    if (count == (from_drafter ? steps : most_drafts_)) return 0.0;
    return (from_drafter ? proposals_[index].drafted : proposals_[index].looked_up)[count];
  };
  double tokens = 1;  // for each stream
  double verifying = 1;
  for (std::size_t rows = streams + 1; rows <= most_rows(streams); ++rows) {
    std::size_t likeliest = 0;
    for (std::size_t index = 1; index < streams; ++index) {
      if (next_chance(index) > next_chance(likeliest)) likeliest = index;
    }
    if (next_chance(likeliest) == 0) return;
    tokens += next_chance(likeliest) / static_cast<double>(streams);
    ++tried_[likeliest].count;
    verifying = costs_.verify(streams, rows, verifying);
    const double speed =
        speculation_.adaptive ? tokens / (verifying + drafting + (catching_up * tokens)) : tokens;
    if (speed <= best_speed_) continue;
    best_speed_ = speed;
    chosen_ = tried_;
  }
}

void Speculator::draft() {
  requests_.clear();
  for (std::size_t index = 0; const auto& [count, from_drafter] : chosen_) {
    Job& job = *proposals_[index++].job;
    Sequence& sequence = sequences_[job.sequence];
    sequence.from_drafter = from_drafter;
    if (!from_drafter) {
      while (job.drafts.size() < count) {
        job.drafts.push_back(sequence.lookup.guess(job.tokens, job.drafts.size()));
      }
    } else if (count > 0) {
      const auto place =
          std::ranges::upper_bound(requests_, count, std::greater(), &DraftRequest::count);
      requests_.insert(place, {&job, count});
    }
  }
  if (!requests_.empty()) run_drafter();
}

/// The drafter is timed apart from the batch that verifies its drafts.
void Speculator::run_drafter() {
  Drafter& drafter = *speculation_.drafter;
  const double before = lap();
  std::size_t backlog = 0;
  for (const DraftRequest& request : requests_)
    backlog += drafter.backlog(*request.job).value_or(0);
  drafter.catch_up(requests_);
  double seconds = lap();
  if (backlog >= kLeastTimedBacklog) {
    costs_.record_catch_up_row(proposals_.size(), seconds / static_cast<double>(backlog));
  }
  drafter.draft(requests_);
  seconds = (backlog == 0 ? seconds : 0) + lap();
  costs_.record_draft_step(proposals_.size(),
                           seconds / static_cast<double>(requests_.front().count));
  lap_start_ -= before;

  for (const DraftRequest& request : requests_) {
    std::vector<TokenId>& drafts = request.job->drafts;
    const auto is_no_token = [&](TokenId token) {
      return token == kNonFiniteLogits || std::cmp_greater_equal(token, vocabulary_);
    };
    drafts.erase(std::ranges::find_if(drafts, is_no_token), drafts.end());
    if (drafts.empty()) drafter_acceptance_.record(false);
  }
}

}  // namespace thinbit
