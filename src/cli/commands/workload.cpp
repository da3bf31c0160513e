#include "cli/commands/workload.h"

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/stopwatch.h"
#include "cli/flags/flags.h"

namespace thinbit::cli {
namespace {

constexpr std::size_t kParallelPrompt = 128;
constexpr std::size_t kWarmUpTokens = 16;
constexpr std::size_t kCheckedTokens = 128;  // rounded down to whole steps

std::size_t parse_count(std::string_view text, std::size_t most) {
  return static_cast<std::size_t>(parse_integer(text, {1, static_cast<std::int64_t>(most)}));
}

/// A check test's reply is forced, so this is never wrong.
class ForcedTokenDrafter final : public Drafter {
 public:
  [[nodiscard]] std::optional<std::size_t> backlog(const Job& job) const override {
    if (job.request.forced_tokens.empty() || job.request.most_drafts == 0) return std::nullopt;
    return 0;
  }

  void draft(std::span<const DraftRequest> requests) override {
    for (const auto& [job, count] : requests) {
      const std::span next = std::span(job->request.forced_tokens)
                                 .subspan(job->tokens.size() - job->request.prompt.size(), count);
      job->drafts.assign(next.begin(), next.end());
    }
  }
};

}  // namespace

std::string BenchTest::name() const {
  if (parallel) return fmt::format("tg{}x{}", count, streams);
  const std::string at_depth = depth == 0 ? "" : fmt::format("@{}", depth);
  if (checked > 0) return fmt::format("check{}{}", checked, at_depth);
  return fmt::format("{}{}{}", generates ? "tg" : "pp", count, at_depth);
}

BenchTest parallel_test(std::size_t count, std::size_t streams) {
  return {.generates = true,
          .count = count,
          .depth = kParallelPrompt,
          .parallel = true,
          .streams = streams};
}

BenchTest parse_test(std::string_view name) {
  constexpr std::string_view kCheck = "check";
  const bool checks = name.starts_with(kCheck);
  const bool generates = name.starts_with("tg");
  if (!checks && !generates && !name.starts_with("pp")) {
    fail("'{}' is not a test such as pp512, tg128@4096, tg128x8 or check4", name);
  }
  name.remove_prefix(checks ? kCheck.size() : 2);
  const std::size_t mark = name.find_first_of(generates ? "@x" : "@");
  const std::size_t count =
      parse_count(name.substr(0, mark), checks ? kMaxDrafts + 1 : kMaxContext);
  std::size_t depth = 0;
  if (mark != std::string_view::npos) {
    const std::string_view rest = name.substr(mark + 1);
    if (name[mark] == 'x') return parallel_test(count, parse_count(rest, BenchTest::kMaxStreams));
    depth = parse_count(rest, kMaxContext);
  }
  if (!checks) return {.generates = generates, .count = count, .depth = depth};
  return {
      .generates = true, .count = kCheckedTokens / count * count, .depth = depth, .checked = count};
}

Speculation speculation_for_checks() {
  return {.drafter = std::make_unique<ForcedTokenDrafter>(), .adaptive = false};
}

Workload::Workload(Engine& engine, const BenchTest& test, const Sampling& sampling,
                   std::size_t vocabulary, bool random_replies)
    : engine_(&engine), depth_(test.depth), vocabulary_(vocabulary) {
  if (test.checked > engine.capacity().outputs) {
    fail("{} needs batches of {} tokens: raise -b", test.name(), test.checked);
  }
  for (std::size_t stream = 0; stream < test.streams; ++stream) {
    Request& request = requests_.emplace_back(
        Request{.prompt = std::vector<TokenId>(test.depth + (test.generates ? 1 : test.count)),
                .max_tokens = test.generates ? test.count : 1,
                .sampling = sampling,
                .max_reuse = test.depth,
                .boundaries = {test.depth},
                .snapshot_at_end = false});
    if (test.checked > 0 || (test.generates && random_replies)) {
      request.forced_tokens.resize(test.count);
      request.most_drafts = test.checked > 0 ? test.checked - 1 : 0;
    }
    // Each stream has a text of its own. The other tests all read from the start of one more, so
    // what one of them cached serves the next.
    std::mt19937 random(static_cast<std::uint32_t>(test.parallel ? stream + 1 : 0));
    const auto draw = [&] { return static_cast<TokenId>(random() % vocabulary); };
    std::ranges::generate(request.prompt, draw);
  }
  draw_replies();
}

// A cache of experts would learn a reply that came again and again.
void Workload::draw_replies() {
  for (Request& request : requests_) {
    std::ranges::generate(request.forced_tokens,
                          [&] { return static_cast<TokenId>(replies_() % vocabulary_); });
  }
}

std::span<const Event> Workload::step() const {
  const std::span<const Event> events = engine_->step();
  for (const Event& event : events) {
    if (event.finish == Finish::kNonFinite) fail_non_finite();
  }
  return events;
}

// The requests are cancelled, not shortened, so that each already has the pages it will need.
void Workload::warm_up() const {
  std::vector<RequestId> ids;
  ids.reserve(requests_.size());
  for (const Request& request : requests_) ids.push_back(engine_->submit(request));
  // Prompts are served in order, so once the last stream decodes, all do.
  for (std::size_t tokens = 0; tokens < kWarmUpTokens && engine_->busy();) {
    tokens += static_cast<std::size_t>(std::ranges::count(step(), ids.back(), &Event::request));
  }
  for (const RequestId id : ids) engine_->cancel(id);
  while (engine_->busy()) engine_->step();
}

double Workload::run() {
  draw_replies();
  const RequestId first = engine_->next_id();
  for (const Request& request : requests_) engine_->submit(request);
  if (engine_->is_recurrent()) engine_->admit();  // winding the states back is no part of the test
  // Started again in the order in which they ended, the streams evict their own old replies, and
  // not each other's prompts.
  std::vector<Request> ended;
  ended.reserve(requests_.size());
  const Stopwatch watch;
  while (engine_->busy()) {
    for (const Event& event : step()) {
      if (event.reused != depth_) fail("the cache lost a prompt, so the timing would be wrong");
      if (event.finish) ended.push_back(std::move(requests_[event.request - first]));
    }
  }
  const double seconds = watch.seconds();
  requests_ = std::move(ended);
  return seconds;
}

}  // namespace thinbit::cli
