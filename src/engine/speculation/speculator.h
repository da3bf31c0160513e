#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "engine/speculation/acceptance.h"
#include "engine/speculation/drafter.h"
#include "engine/speculation/ngram_lookup.h"
#include "engine/speculation/step_costs.h"

namespace thinbit {

/// Larger batches are bound by arithmetic, so their drafts would cost as much as they gain.
inline constexpr std::size_t kMaxVerifiedRows = 32;

/// Adds room to verify so many drafts of a sequence, or as many as the batches can hold.
Capacity with_drafts(Capacity capacity, std::size_t drafts);

/// Where an engine's drafts come from. It has none unless its Capacity has `drafts` too.
struct Speculation {
  bool lookup = false;  ///< from the request's own text
  std::unique_ptr<Drafter> drafter;
  DrafterCosts guessed_costs;
  /// Whether to back off. If not, every draft that can be had is verified, whatever it costs.
  bool adaptive = true;
  /// Backend::invariant_rows. While the streams are no more, drafts stay within it, and so change
  /// no reply. 0 is for no such limit.
  std::size_t exact_rows = 0;
  bool only_exact = false;        ///< whether more streams than that get no drafts
  std::function<double()> clock;  ///< in seconds; the steady clock if empty
};

/// Decides before each batch whether drafts would pay, and how many from where, and gets them.
///
/// The expected tokens for each unit of time decide. The chance of a look-up's guess depends on the
/// length of its match, and is learnt from every token, verified or not. That of a Drafter's is
/// learnt from verifying, and StepCosts has the times.
class Speculator {
 public:
  Speculator(Speculation speculation, const Capacity& capacity, std::size_t vocabulary);

  /// A job has taken a sequence.
  void begin(Job& job, bool is_alone);
  /// A token has joined Job::tokens.
  void follow(const Job& job);
  /// Tell the Drafter, if there is one, of each batch.
  void before_batch(std::span<const Row> rows);
  void after_batch(std::span<const Row> rows, const Jobs& running);
  /// A batch has been collected, which held only the rows of so many `streams`; or 0 streams if
  /// it held more. With fewer `rows` than that, they are taking turns.
  void time_batch(std::size_t streams, std::size_t rows);

  /// Whether the next batch should verify drafts. With a batch in flight, this is a forecast.
  bool plan(Jobs& running);
  /// Carries the plan out, if no batch was in flight, by filling each Job::drafts.
  void draft();
  /// The first `right` of the job's drafts were right, and then perhaps one was `wrong`.
  void score(const Job& job, std::size_t right, bool wrong);

 private:
  /// The drafts that one job could have verified. Entry i of a list is the chance of getting past
  /// draft i.
  struct Proposal {
    using Chances = std::array<double, kMaxDrafts>;

    Job* job;
    Chances looked_up{};
    Chances drafted{};
    double catching_up = 0;  ///< the backlog's cost for each token of the reply that may be left
  };

  struct Choice {
    std::size_t count = 0;
    bool from_drafter = false;
  };

  struct Sequence {
    NgramLookup lookup;
    bool from_drafter = false;  ///< whether its latest drafts came from the Drafter
  };

  [[nodiscard]] Proposal propose(Job& job, std::size_t streams) const;
  [[nodiscard]] std::size_t most_rows(std::size_t streams) const;
  void choose(std::size_t steps);
  double start_choices(std::size_t steps);
  void run_drafter();
  double lap();

  Speculation speculation_;
  std::size_t most_drafts_;
  std::size_t most_rows_;
  std::size_t vocabulary_;
  std::vector<Sequence> sequences_;
  std::vector<AcceptanceEstimator> lookup_acceptance_;  // for each class of match
  AcceptanceEstimator drafter_acceptance_;
  StepCosts costs_;
  double lap_start_ = 0;
  double best_speed_ = 0;  // the plan's tokens for each plain step and stream
  std::vector<Proposal> proposals_;
  std::vector<Choice> tried_;   // a candidate plan: one for each proposal
  std::vector<Choice> chosen_;  // the best plan so far
  std::vector<DraftRequest> requests_;
};

}  // namespace thinbit
