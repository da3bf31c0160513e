#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/portable.h"
#include "engine/cache/prefix_cache.h"
#include "engine/request.h"
#include "engine/speculation/acceptance.h"

namespace thinbit {

/// Snapshots are taken, and windows kept, at a request's first boundary and so many of its last.
inline constexpr std::size_t kLastBoundaries = 2;

/// No chunk of a prompt is cut to fewer rows for the sake of a cached window.
inline constexpr std::size_t kLeastCutRows = 256;

/// A request on its way through the engine.
struct Job {
  /// The job's part of one batch that is in flight.
  struct InFlight {
    std::size_t rows = 0;
    std::optional<std::size_t> output;  ///< which of the batch's outputs is its next token
    bool paused = false;                ///< see StreamTurns
  };

  RequestId id = 0;
  Request request;
  std::vector<TokenId> tokens;        ///< the prompt, and as much of the reply as the host has seen
  std::vector<TokenId> image_keys;    ///< see keys()
  std::string encoder_error;          ///< set while it waits, if an image could not be encoded
  std::size_t positions = 0;          ///< how many it computes if nothing ends it early
  bool started = false;               ///< stays set if it is pre-empted
  std::size_t reused = 0;             ///< Event::reused, when the job first started
  std::size_t matched = 0;            ///< Event::matched, at the same time
  RequestId leader = 0;               ///< an older job whose prompt it has waited for
  std::size_t drafted = 0;            ///< drafts that have been verified
  std::size_t accepted = 0;           ///< verified drafts that saved a step
  std::optional<std::size_t> marker;  ///< the length of `tokens` through the first of ReplyMarkers
  std::vector<std::uint32_t> guessed_mask;       ///< see Masks; empty for none
  AcceptanceEstimator mask_acceptance{0.9, 16};  ///< chance that the guessed mask holds

  // The rest is valid while the job runs.
  std::size_t sequence = 0;
  PageTable pages;
  std::size_t computed = 0;        ///< positions that have been planned; may be ahead of `tokens`
  std::vector<std::size_t> stops;  ///< where snapshots are yet to be taken, the nearest last
  std::array<InFlight, kMaxBatchesInFlight>
      in_flight;  ///< by the batch's number, modulo their count
  /// Whether the constraint must see each token before the next can be sampled.
  bool lockstep = false;
  bool awaits_mask = false;  ///< whether its constraint is still working on the next one
  std::optional<std::size_t> masked_output;  ///< the position for which its mask has been set
  std::optional<Finish> finish;              ///< once reported, until it leaves its sequence
  std::uint64_t last_pause = 0;              ///< orders the jobs by when they last sat a step out
  bool known_to_speculator = false;
  std::vector<TokenId> drafts;  ///< guesses at what follows `tokens`, while they are verified

  /// `tokens`, as the prefix cache compares them; see cache_keys_with_images.
  [[nodiscard]] std::span<const TokenId> keys() const {
    return image_keys.empty() ? tokens : image_keys;
  }
  void append(TokenId token) {
    tokens.push_back(token);
    if (!image_keys.empty()) image_keys.push_back(token);
  }

  /// Known tokens that are yet to be planned: a prompt, or all that a pre-emption lost.
  [[nodiscard]] std::size_t backlog() const {
    return tokens.size() - std::min(computed, tokens.size());
  }
  /// The position of the next row that samples.
  [[nodiscard]] std::size_t next_output() const { return std::max(computed, tokens.size() - 1); }
  [[nodiscard]] bool awaits_token() const { return computed >= tokens.size(); }
  [[nodiscard]] bool held_back() const { return lockstep && awaits_token(); }
  [[nodiscard]] std::size_t pages_needed() const {
    return ceil_div(std::min(next_output() + 1, positions), kPageTokens);
  }
  [[nodiscard]] std::size_t most_pages() const { return ceil_div(positions, kPageTokens); }
  /// The positions that it could compute with the pages that it has.
  [[nodiscard]] std::size_t paged_positions() const {
    return std::min(pages.size() * kPageTokens, positions);
  }
  [[nodiscard]] Row row_at(std::size_t position) const {
    return {static_cast<std::int32_t>(sequence), static_cast<std::int32_t>(position)};
  }

  /// Asks for the windows that later prompts are likely to resume from, the likeliest last: where
  /// it parted from a cached prompt, its boundaries, the end of its prompt for a regeneration, and
  /// its marker.
  void keep_windows(WindowCache& windows) const {
    const std::size_t last = request.prompt.size() - 1;
    windows.keep(sequence, std::min(matched, last));
    const std::vector<std::size_t>& boundaries = request.boundaries;
    for (std::size_t index = 0; index < boundaries.size(); ++index) {
      if (index > 0 && index + kLastBoundaries < boundaries.size()) continue;
      windows.keep(sequence, std::min(boundaries[index], last));
    }
    windows.keep(sequence, last);
    if (!marker) return;
    windows.keep(sequence, std::min(request.markers.lasting_boundary, last));
    windows.keep(sequence, *marker);
  }

  /// The most rows of prompts that a batch can have and leave the windows at the job's last
  /// boundaries cached. Each of so many `other_jobs` in it may begin a page too.
  [[nodiscard]] std::size_t most_prompt_rows(const WindowCache& windows,
                                             std::size_t other_jobs = 0) const {
    std::size_t rows = kUnlimited;
    const std::span boundaries(request.boundaries);
    for (const std::size_t boundary :
         boundaries.last(std::min(boundaries.size(), kLastBoundaries))) {
      const auto spare = windows.pages_before_evicting(
          sequence, pages, std::min(boundary, request.prompt.size() - 1));
      if (spare) rows = std::min(rows, (*spare - std::min(*spare, other_jobs)) * kPageTokens);
    }
    return std::max(rows, kLeastCutRows);
  }
};

/// Jobs in order of arrival.
using Jobs = std::list<Job>;

}  // namespace thinbit
