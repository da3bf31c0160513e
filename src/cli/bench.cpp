#include <nlohmann/json.hpp>

#include <algorithm>
#include <functional>
#include <random>

#include "base/error.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/sampling_flags.h"
#include "cli/session.h"
#include "cli/statistics.h"
#include "engine/generate.h"

namespace thinbit::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::int64_t kMaxRepetitions = 100'000;
constexpr std::size_t kWarmUpTokens = 16;

/// As in llama-bench: `count` positions are computed after `depth` that are cached, either as one
/// prompt ("pp") or one at a time ("tg").
struct Test {
  bool generates = false;
  std::size_t count = 0;
  std::size_t depth = 0;

  [[nodiscard]] std::string name() const {
    return fmt::format("{}{}{}", generates ? "tg" : "pp", count,
                       depth == 0 ? "" : fmt::format("@{}", depth));
  }
};

struct Result {
  Statistics rate;                             // tokens a second
  std::optional<double> gigabytes_per_second;  // a prompt's speed is not set by bandwidth
  std::vector<KernelTime> kernels;             // slowest first
};

/// Every prompt is a prefix of one random text, so what one request cached serves the next.
Request make_request(const Test& test, const Sampling& sampling, std::size_t vocabulary) {
  Request request{.prompt = std::vector<TokenId>(test.depth + (test.generates ? 1 : test.count)),
                  .max_tokens = test.generates ? test.count : 1,
                  .sampling = sampling,
                  .max_reuse = test.depth};
  std::minstd_rand random;
  for (TokenId& token : request.prompt) token = static_cast<TokenId>(random() % vocabulary);
  return request;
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

void print_text(const Session& session, const Test& test, const Result& result) {
  const auto& speed = result.gigabytes_per_second;
  print("{:<14}{:>10.2f} +/- {:.2f} tokens/s{}\n", test.name(), result.rate.mean(),
        result.rate.deviation(), speed ? fmt::format(", {:.1f} GB/s", *speed) : "");
  if (!result.kernels.empty()) print_profile(result.kernels, session.backend().peak_bandwidth());
}

void print_json(const Session& session, const Test& test, const Result& result) {
  std::size_t file_bytes = 0;
  for (const TypeShare& share : session.summary().types) file_bytes += share.bytes;
  const auto& speed = result.gigabytes_per_second;
  Json line{{"test", test.name()},
            {"tokens_per_second", result.rate.mean()},
            {"deviation", result.rate.deviation()},
            {"repetitions", result.rate.count()},
            {"gigabytes_per_second", speed ? Json(*speed) : Json()},
            {"model", session.summary().name},
            {"device", session.backend().description()},
            {"weight_bytes", session.backend().memory_use().weights},
            {"file_bytes", file_bytes},
            {"load_seconds", session.load_seconds()}};
  const double peak = session.backend().peak_bandwidth();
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
    flags.push_back(count_flag("-r,--repetitions", repetitions_, {1, kMaxRepetitions},
                               "Timed runs of each test (default 5)"));
    flags.push_back(count_flag("-c,--ctx-size", context_, kTokens,
                               "Context in tokens (default 0: what the tests need)"));
    flags.push_back(switch_flag("--json", json_, "Print one JSON object for each test"));
    flags.push_back(switch_flag("--profile", profile_, "Time each kernel, in one more run"));
    sampling_.declare(flags);
    device_.declare(flags);
  }

  void run() override {
    const std::vector<Test> tests = list_tests();
    const std::size_t context = context_for(tests);
    const Sampling sampling = sampling_.sampling();
    Session session(source_, device_);
    session.load(context);
    Engine engine = session.make_engine();
    for (const Test& test : tests) {
      const Request request = make_request(test, sampling, session.model().vocabulary);
      (json_ ? print_json : print_text)(session, test, measure(session, engine, test, request));
    }
  }

 private:
  std::vector<Test> list_tests() {
    if (prompts_.empty()) prompts_.push_back(512);
    if (replies_.empty()) replies_.push_back(128);
    if (depths_.empty()) depths_.push_back(0);
    std::vector<Test> tests;
    for (const std::size_t depth : depths_) {
      for (const std::size_t count : prompts_) tests.push_back({false, count, depth});
      for (const std::size_t count : replies_) tests.push_back({true, count, depth});
    }
    std::erase_if(tests, [](const Test& test) { return test.count == 0; });
    if (tests.empty()) fail("-p and -n are both 0, which leaves nothing to measure");
    return tests;
  }

  [[nodiscard]] std::size_t context_for(std::span<const Test> tests) const {
    std::size_t needed = 0;
    for (const Test& test : tests) needed = std::max(needed, test.depth + test.count);
    if (context_ != 0 && context_ < needed) {
      fail("the tests need a context of {}, but -c is {}", needed, context_);
    }
    return std::max(needed, context_);
  }

  Result measure(const Session& session, Engine& engine, const Test& test,
                 const Request& request) const {
    Request warm_up = request;  // also fills the cache to the depth
    warm_up.max_tokens = std::min(request.max_tokens, kWarmUpTokens);
    generate(engine, std::move(warm_up));

    Result result;
    for (std::size_t i = 0; i < repetitions_; ++i) {
      const Outcome outcome = generate(engine, request);
      result.rate.add(static_cast<double>(test.count) / outcome.last_token_seconds);
    }
    if (test.generates) {
      result.gigabytes_per_second =
          result.rate.mean() * session.bytes_per_token(test.depth, test.count) / 1e9;
    }
    if (profile_) {
      session.backend().start_profile();
      generate(engine, request);
      result.kernels = session.backend().stop_profile();
      std::ranges::sort(result.kernels, std::greater(), &KernelTime::seconds);
    }
    return result;
  }

  ModelSource source_;
  std::vector<std::size_t> prompts_;
  std::vector<std::size_t> replies_;
  std::vector<std::size_t> depths_;
  std::size_t repetitions_ = 5;
  std::size_t context_ = 0;
  bool json_ = false;
  bool profile_ = false;
  SamplingFlags sampling_{Sampling{}};
  DeviceFlags device_;
};

}  // namespace

std::unique_ptr<Command> make_bench_command() { return std::make_unique<BenchCommand>(); }

}  // namespace thinbit::cli
