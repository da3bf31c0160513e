#include <nlohmann/json.hpp>

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "cli/command.h"
#include "cli/commands/statistics.h"
#include "cli/commands/workload.h"
#include "cli/flags/draft_flags.h"
#include "cli/flags/sampling_flags.h"
#include "cli/session.h"
#include "cli/terminal/output.h"

namespace thinbit::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::int64_t kMaxRepetitions = 100'000;

struct OffloadResult {
  std::optional<double> hit_rate;  // of the cache of experts
  double fetched_bytes = 0;        // for each token, as is `computed_bytes`
  double computed_bytes = 0;
};

struct Result {
  Statistics rate;                             // tokens a second
  std::optional<double> gigabytes_per_second;  // a prompt's speed is not set by bandwidth
  std::vector<KernelTime> kernels;             // slowest first
  std::optional<double> step_cost;             // a check test's step over a step of one token
  double expert_bytes = 0;                     // read for each token
  std::uint64_t drafted = 0;                   // in all timed runs, as is `accepted`
  std::uint64_t accepted = 0;
  std::optional<OffloadResult> offload;  // if any weights had to come from host memory
};

std::optional<OffloadResult> offload_between(const OffloadCounters& before,
                                             const OffloadCounters& after, bool generates,
                                             double tokens) {
  const auto phase = generates ? &OffloadCounters::decoding : &OffloadCounters::prompts;
  const auto hits = static_cast<double>((after.*phase).hits - (before.*phase).hits);
  const auto misses = static_cast<double>((after.*phase).misses - (before.*phase).misses);
  OffloadResult result{
      .fetched_bytes = static_cast<double>(after.fetched_bytes - before.fetched_bytes) / tokens,
      .computed_bytes = static_cast<double>(after.computed_bytes - before.computed_bytes) / tokens};
  if (hits + misses > 0) result.hit_rate = hits / (hits + misses);
  if (!result.hit_rate && result.fetched_bytes + result.computed_bytes == 0) return std::nullopt;
  return result;
}

double gigabytes_per_second(const KernelTime& kernel) {
  return kernel.seconds > 0 ? static_cast<double>(kernel.bytes) / kernel.seconds / 1e9 : 0;
}

void print_profile(std::span<const KernelTime> kernels, double peak_bandwidth) {
  double total = 0;
  for (const KernelTime& kernel : kernels) total += kernel.seconds;
  print("  {:<32}{:>8}{:>11}{:>10}{:>9}{:>10}{:>9}\n", "kernel", "calls", "total ms", "us/call",
        "of time", "GB/s", "of peak");
  for (const KernelTime& kernel : kernels) {
    const double speed = gigabytes_per_second(kernel);
    print("  {:<32}{:>8}{:>11.3f}{:>10.2f}{:>8.1f}%{:>10.1f}{:>9}\n", kernel.name, kernel.calls,
          kernel.seconds * 1e3, kernel.seconds * 1e6 / static_cast<double>(kernel.calls),
          100 * kernel.seconds / total, speed,
          peak_bandwidth > 0 ? fmt::format("{:.1f}%", 100 * speed * 1e9 / peak_bandwidth) : "-");
  }
}

void print_text(const Session& session, const BenchTest& test, const Result& result) {
  std::string remark;
  if (result.step_cost) {
    remark = fmt::format(", a step costs {:.2f} times that of one token", *result.step_cost);
  } else if (result.drafted > 0) {
    remark = ", " + describe_acceptance(result.accepted, result.drafted);
  } else if (result.gigabytes_per_second) {
    remark = fmt::format(", {:.1f} GB/s", *result.gigabytes_per_second);
  }
  if (const auto& offload = result.offload) {
    if (offload->hit_rate) remark += fmt::format(", {:.1f}% hits", 100 * *offload->hit_rate);
    remark += fmt::format(", {:.1f} MB a token fetched and {:.1f} on the CPU",
                          offload->fetched_bytes / 1e6, offload->computed_bytes / 1e6);
  }
  print("{:<14}{:>10.2f} +/- {:.2f} tokens/s{}\n", test.name(), result.rate.mean(),
        result.rate.deviation(), remark);
  if (!result.kernels.empty()) print_profile(result.kernels, session.backend().peak_bandwidth());
}

void print_json(const Session& session, const BenchTest& test, const Result& result) {
  std::size_t file_bytes = 0;
  for (const TypeShare& share : session.summary().types) file_bytes += share.bytes;
  const MemoryUse memory = session.backend().memory_use();
  const auto& speed = result.gigabytes_per_second;
  Json line{{"test", test.name()},
            {"tokens_per_second", result.rate.mean()},
            {"deviation", result.rate.deviation()},
            {"repetitions", result.rate.count()},
            {"gigabytes_per_second", speed ? Json(*speed) : Json()},
            {"model", session.summary().name},
            {"device", session.backend().description()},
            {"weight_bytes", memory.weights},
            {"kv_bytes", memory.kv_cache},
            {"state_bytes", memory.state},
            {"scratch_bytes", memory.scratch},
            {"file_bytes", file_bytes},
            {"load_seconds", session.load_seconds()}};
  if (session.has_experts()) line["expert_bytes_per_token"] = result.expert_bytes;
  if (result.step_cost) line["step_cost"] = *result.step_cost;
  if (result.drafted > 0) {
    line["drafted_tokens"] = result.drafted;
    line["accepted_tokens"] = result.accepted;
  }
  if (const auto& offload = result.offload) {
    line["host_weight_bytes"] = memory.host_weights;
    line["expert_cache_bytes"] = memory.expert_cache;
    line["hit_rate"] = offload->hit_rate ? Json(*offload->hit_rate) : Json();
    line["fetched_bytes_per_token"] = offload->fetched_bytes;
    line["host_computed_bytes_per_token"] = offload->computed_bytes;
  }
  const double peak = session.backend().peak_bandwidth();
  if (speed && peak > 0) line["share_of_peak"] = *speed * 1e9 / peak;
  for (const KernelTime& kernel : result.kernels) {
    const double kernel_speed = gigabytes_per_second(kernel);
    line["profile"].push_back(
        {{"kernel", kernel.name},
         {"calls", kernel.calls},
         {"seconds", kernel.seconds},
         {"gigabytes_per_second", kernel_speed},
         {"share_of_peak", peak > 0 ? Json(kernel_speed * 1e9 / peak) : Json()}});
  }
  print("{}\n", line.dump(-1, ' ', false, Json::error_handler_t::replace));
}

class BenchCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    constexpr Range kTokens{0, kMaxContext};
    source_.declare(flags);
    flags.push_back(
        list_flag("-p,--n-prompt", prompts_, kTokens, "Prompt sizes; 0 skips (default 512)"));
    flags.push_back(
        list_flag("-n,--n-gen", replies_, kTokens, "Tokens to generate; 0 skips (default 128)"));
    flags.push_back(
        list_flag("-d,--n-depth", depths_, kTokens, "Tokens cached beforehand (default 0)"));
    flags.push_back(list_flag("-np,--parallel", streams_, {1, BenchTest::kMaxStreams},
                              "Also generate in so many streams at once"));
    flags.push_back({"--test", "NAME", "Run only these: pp512, tg128@4096, tg128x8, check4",
                     [this](std::string_view name) { named_.push_back(parse_test(name)); }});
    flags.push_back(count_flag("-r,--repetitions", repetitions_, {1, kMaxRepetitions},
                               "Timed runs of each test (default 5)"));
    flags.push_back(count_flag("-c,--ctx-size", context_, kTokens,
                               "Context in tokens (default 0: what the tests need)"));
    flags.push_back(switch_flag("--json", json_, "Print one JSON object for each test"));
    flags.push_back(switch_flag("--profile", profile_, "Time each kernel, in one more run"));
    declare_sampling_flags(flags, sampling_, {});
    drafts_.declare(flags);
    declare_placement_flags(flags, placement_);
  }

  void run() override {
    const std::vector<BenchTest> tests = list_tests();
    const Needs needs = needs_of(tests);
    const Sampling sampling = sampling_.resolve({});
    const bool checks = needs.drafts > 0;
    if (checks && drafts_.ask_for_drafts()) {
      fail("a check test brings its own drafts, so it takes no --spec-type or draft model");
    }
    Session session(source_, placement_, drafts_.ask_for_drafts() ? &drafts_ : nullptr);
    session.load_and_report(needs);
    Engine engine = checks ? session.make_engine(speculation_for_checks()) : session.make_engine();
    for (const BenchTest& test : tests) {
      (json_ ? print_json : print_text)(session, test, measure(session, engine, test, sampling));
    }
  }

 private:
  std::vector<BenchTest> list_tests() {
    if (!named_.empty()) {
      if (prompts_.size() + replies_.size() + depths_.size() + streams_.size() > 0) {
        fail("--test names the tests, so it takes no -p, -n, -d or --parallel");
      }
      return named_;
    }
    if (prompts_.empty()) prompts_.push_back(512);
    if (replies_.empty()) replies_.push_back(128);
    if (depths_.empty()) depths_.push_back(0);
    std::vector<BenchTest> tests;
    for (const std::size_t depth : depths_) {
      for (const std::size_t count : prompts_) tests.push_back({false, count, depth});
      for (const std::size_t count : replies_) tests.push_back({true, count, depth});
    }
    for (const std::size_t streams : streams_) {
      if (std::ranges::max(replies_) == 0) fail("--parallel measures generation, but -n is 0");
      for (const std::size_t count : replies_) tests.push_back(parallel_test(count, streams));
    }
    std::erase_if(tests, [](const BenchTest& test) { return test.count == 0; });
    if (tests.empty()) fail("-p and -n are both 0, which leaves nothing to measure");
    return tests;
  }

  /// The tests run one after another, so they share the pages of the largest.
  [[nodiscard]] Needs needs_of(std::span<const BenchTest> tests) const {
    Needs needs{.pages = ceil_div(context_, kPageTokens)};
    for (const BenchTest& test : tests) {
      const std::size_t positions = test.depth + test.count;
      needs.context = std::max(needs.context, positions);
      needs.pages = std::max(needs.pages, test.streams * ceil_div(positions, kPageTokens));
      needs.sequences = needs.outputs = std::max(needs.sequences, test.streams);
      if (test.checked > 0) needs.drafts = std::max(needs.drafts, test.checked - 1);
      if (test.depth == 0) continue;
      needs.snapshots = std::max(needs.snapshots, test.streams);
      if (!test.generates) {
        needs.prompt_after_window = std::max(needs.prompt_after_window, test.count);
      }
    }
    if (context_ != 0 && context_ < needs.context) {
      fail("the tests need a context of {}, but -c is {}", needs.context, context_);
    }
    needs.context = std::max(needs.context, context_);
    return needs;
  }

  /// The two take turns, so that a change of clock speed falls on both.
  [[nodiscard]] double step_cost(const Engine& engine, Workload& checking, Workload plain) const {
    const auto step_seconds = [&](Workload& workload) {
      const std::uint64_t before = engine.counters().batches;
      const double seconds = workload.run();
      return seconds / static_cast<double>(engine.counters().batches - before);
    };
    plain.warm_up();
    Statistics cost;
    for (std::size_t i = 0; i < repetitions_; ++i) {
      const double unit = step_seconds(plain);
      cost.add(step_seconds(checking) / unit);
    }
    return cost.mean();
  }

  [[nodiscard]] Result measure(const Session& session, Engine& engine, const BenchTest& test,
                               const Sampling& sampling) const {
    const std::size_t vocabulary = session.model().vocabulary;
    // No drafter could guess random tokens.
    const bool random_replies = session.has_experts() && !drafts_.ask_for_drafts();
    Workload workload(engine, test, sampling, vocabulary, random_replies);
    workload.warm_up();
    Result result;
    const Counters before = engine.counters();
    const std::uint64_t read_before = session.backend().expert_bytes_read();
    const auto tokens = static_cast<double>(test.streams * test.count);
    for (std::size_t i = 0; i < repetitions_; ++i) result.rate.add(tokens / workload.run());
    result.expert_bytes = static_cast<double>(session.backend().expert_bytes_read() - read_before) /
                          (tokens * static_cast<double>(repetitions_));
    result.offload = offload_between(before.offload, engine.counters().offload, test.generates,
                                     tokens * static_cast<double>(repetitions_));
    result.drafted = engine.counters().drafted_tokens - before.drafted_tokens;
    result.accepted = engine.counters().accepted_tokens - before.accepted_tokens;
    if (test.checked > 0) {
      BenchTest plain = test;
      plain.checked = 1;
      result.step_cost =
          step_cost(engine, workload, {engine, plain, sampling, vocabulary, random_replies});
    }
    if (test.generates && result.drafted == 0) {
      result.gigabytes_per_second =
          result.rate.mean() *
          session.bytes_per_token(test.depth, test.count, test.streams, result.expert_bytes) / 1e9;
    }
    if (profile_) {
      session.backend().start_profile();
      workload.run();
      result.kernels = session.backend().stop_profile();
      std::ranges::sort(result.kernels, std::greater(), &KernelTime::seconds);
    }
    return result;
  }

  ModelSource source_{ModelSource::Parts::kWeights};
  std::vector<std::size_t> prompts_;
  std::vector<std::size_t> replies_;
  std::vector<std::size_t> depths_;
  std::vector<std::size_t> streams_;
  std::vector<BenchTest> named_;
  std::size_t repetitions_ = 5;
  std::size_t context_ = 0;
  bool json_ = false;
  bool profile_ = false;
  SamplingChoices sampling_;
  DraftFlags drafts_;
  Placement placement_;
};

}  // namespace

std::unique_ptr<Command> make_bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace thinbit::cli
