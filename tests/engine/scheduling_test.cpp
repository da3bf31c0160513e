#include <algorithm>
#include <limits>
#include <random>

#include "backend/allocation_count.h"
#include "engine/device.h"
#include "engine/generate.h"
#include "engine/scripted_backend.h"
#include "engine/transcript.h"
#include "support/expect_error.h"

namespace thinbit::test {
namespace {

Capacity small(std::size_t sequences, std::size_t context) {
  return full_capacity(sequences, context, 8);
}

struct Rig {
  explicit Rig(const Capacity& capacity = small(1, 256), bool asynchronous = true,
               bool recurrent = false)
      : backend(capacity, asynchronous, recurrent),
        engine(backend, capacity, ScriptedBackend::kVocabulary,
               recurrent ? ScriptedBackend::kStateBytes : 0) {}

  ScriptedBackend backend;
  Engine engine;
  Transcript transcript{engine};
};

std::vector<TokenId> expected(const Request& request, std::size_t count) {
  return ScriptedBackend::continuation(request, count);
}

TEST(Scheduling, ComputesNothingPastTheLengthLimit) {
  Rig rig;
  const Request request{.prompt = counting(19), .max_tokens = 70};
  const Reply reply = rig.transcript.complete(request);
  EXPECT_EQ(reply.tokens, expected(request, 70));
  EXPECT_EQ(reply.finish, Finish::kLength);
  EXPECT_EQ(rig.backend.counts().rows, 19U + 69);
  EXPECT_FALSE(rig.engine.busy());
}

TEST(Scheduling, QueuesTheNextStepBeforeReadingAToken) {
  for (const bool asynchronous : {true, false}) {
    Rig rig(small(1, 256), asynchronous);
    const RequestId id = rig.engine.submit({.prompt = {1}, .max_tokens = 10});
    for (std::size_t tokens = 1; tokens < 10; ++tokens) {
      rig.transcript.step();
      EXPECT_EQ(rig.transcript[id].tokens.size(), tokens);
      EXPECT_EQ(rig.backend.counts().submitted, tokens + (asynchronous ? 1 : 0));
    }
  }
}

TEST(Scheduling, DecodingAllocatesAndUploadsNothing) {
  Rig rig(small(2, 256));
  rig.engine.submit({.prompt = counting(3), .max_tokens = 200});
  rig.engine.submit({.prompt = counting(20, 5), .max_tokens = 150});
  std::size_t events = rig.engine.step().size();
  const ScriptedBackend::Counts before = rig.backend.counts();
  const std::size_t allocations_before = allocation_count();
  while (rig.engine.busy()) events += rig.engine.step().size();
  EXPECT_EQ(allocation_count(), allocations_before);
  EXPECT_EQ(events, 350U);
  EXPECT_EQ(rig.backend.counts().token_uploads, before.token_uploads);
  EXPECT_EQ(rig.backend.counts().page_uploads, before.page_uploads);
  EXPECT_EQ(rig.backend.counts().sampling_uploads, before.sampling_uploads);
}

TEST(Scheduling, UploadsOnlyWhatChangesBetweenRequests) {
  Rig rig;
  rig.transcript.complete({.prompt = {1}, .max_tokens = 5});
  rig.transcript.complete({.prompt = {2}, .max_tokens = 5});
  EXPECT_EQ(rig.backend.counts().page_uploads, 1U);
  EXPECT_EQ(rig.backend.counts().sampling_uploads, 1U);
  rig.transcript.complete({.prompt = {2}, .max_tokens = 100, .sampling = {.seed = 9}});
  EXPECT_EQ(rig.backend.counts().page_uploads, 2U);
  EXPECT_EQ(rig.backend.counts().sampling_uploads, 2U);
}

TEST(Scheduling, PromptChunksShareABatchWithDecodingRowsWhichComeLast) {
  Rig rig(small(2, 256), false);
  rig.engine.submit({.prompt = {1, 2}});
  rig.transcript.step();
  rig.engine.submit({.prompt = counting(20, 100)});
  rig.transcript.step();
  EXPECT_EQ(rig.backend.last_rows(),
            (std::vector<Row>{{1, 0}, {1, 1}, {1, 2}, {1, 3}, {1, 4}, {1, 5}, {1, 6}, {0, 2}}));
}

TEST(Scheduling, EachPromptIsOneRunOfRowsAndRepliesKeepTheirOrder) {
  Rig rig(full_capacity(4, 64, 10), false);
  const auto next_batch = [&] {
    rig.transcript.step();
    return rig.backend.last_rows();
  };
  using Rows = std::vector<Row>;
  rig.engine.submit({.prompt = {1}});
  rig.engine.submit({.prompt = counting(3, 100)});
  rig.engine.submit({.prompt = counting(3, 200)});
  rig.engine.submit({.prompt = counting(6, 300)});
  EXPECT_EQ(next_batch(),
            (Rows{{2, 0}, {2, 1}, {3, 0}, {3, 1}, {3, 2}, {3, 3}, {1, 0}, {1, 1}, {1, 2}, {0, 0}}));
  EXPECT_EQ(next_batch(), (Rows{{3, 4}, {3, 5}, {0, 1}, {1, 3}, {2, 2}}));
  EXPECT_EQ(next_batch(), (Rows{{0, 2}, {1, 4}, {2, 3}, {3, 6}}));
  EXPECT_EQ(next_batch(), (Rows{{0, 3}, {1, 5}, {2, 4}, {3, 7}}));
}

TEST(Scheduling, PromptsFillTheirBatchesButLeaveNoTinyTail) {
  using Sizes = std::vector<std::size_t>;
  const auto chunks = [](std::size_t prompt) {
    Rig rig(full_capacity(1, 512, 64), false);
    rig.engine.submit({.prompt = counting(prompt), .max_tokens = 1});
    Sizes sizes;
    while (rig.engine.busy()) {
      rig.transcript.step();
      sizes.push_back(rig.backend.last_rows().size());
    }
    return sizes;
  };
  EXPECT_EQ(chunks(128), (Sizes{64, 64}));
  EXPECT_EQ(chunks(129), (Sizes{64, 32, 33}));
  EXPECT_EQ(chunks(150), (Sizes{64, 64, 22}));
}

TEST(Scheduling, DiscardsTheTokenComputedPastAnEndToken) {
  Rig rig;
  Request first{.prompt = counting(10)};
  const std::vector<TokenId> answer = expected(first, 4);
  first.end_tokens = {answer.back()};
  const Reply reply = rig.transcript.complete(first);
  EXPECT_EQ(reply.tokens, answer);
  EXPECT_EQ(reply.finish, Finish::kEndToken);
  ASSERT_TRUE(rig.engine.busy()) << "a batch should still be in flight";

  // The next turn starts under that batch, and can use what it computed for the end token.
  const Request second{.prompt = joined(joined(first.prompt, answer), {7, 8}), .max_tokens = 6};
  const Reply next = rig.transcript.complete(second);
  EXPECT_EQ(next.tokens, expected(second, 6));
  EXPECT_EQ(next.reused, 14U);
}

TEST(Scheduling, ReusesTheCommonPrefixButNeverTheLastToken) {
  Rig rig;
  rig.transcript.complete({.prompt = counting(150), .max_tokens = 1});
  const std::vector<std::pair<Request, std::size_t>> cases{
      {{.prompt = counting(150), .max_tokens = 3}, 149},
      {{.prompt = joined(counting(70), counting(90, 500)), .max_tokens = 3}, 70},
      {{.prompt = counting(70), .max_tokens = 3, .max_reuse = 5}, 5},
      {{.prompt = counting(70, 1), .max_tokens = 3}, 0}};
  for (const auto& [request, reused] : cases) {
    const std::size_t rows = rig.backend.counts().rows;
    const Reply reply = rig.transcript.complete(request);
    EXPECT_EQ(reply.tokens, expected(request, 3));
    EXPECT_EQ(reply.reused, reused);
    EXPECT_EQ(rig.backend.counts().rows - rows, request.prompt.size() - reused + 2);
  }
}

TEST(Scheduling, AnUnrelatedRequestTakesAnEmptySequence) {
  Rig rig(small(2, 256));
  rig.transcript.complete({.prompt = counting(50), .max_tokens = 2});
  rig.transcript.complete({.prompt = counting(9, 300), .max_tokens = 2});
  EXPECT_EQ(rig.transcript.complete({.prompt = counting(60), .max_tokens = 2}).reused, 50U);
}

TEST(Scheduling, StopsWhenTheContextIsFull) {
  for (const std::size_t prompt : {60U, 64U}) {
    Rig rig(small(1, 64));
    const Request request{.prompt = counting(prompt)};
    const Reply reply = rig.transcript.complete(request);
    EXPECT_EQ(reply.tokens, expected(request, 64 - prompt + 1));
    EXPECT_EQ(reply.finish, Finish::kContextFull);
  }
}

TEST(Scheduling, CancelsWhileWaitingAndInThePromptAndKeepsWhatWasComputed) {
  Rig rig;
  const Request request{.prompt = counting(100), .max_tokens = 4};
  const RequestId running = rig.engine.submit(request);
  const RequestId waiting = rig.engine.submit(request);
  rig.transcript.step();
  for (const RequestId id : {waiting, running, running}) rig.engine.cancel(id);
  rig.transcript.drain();
  for (const RequestId id : {waiting, running}) {
    EXPECT_EQ(rig.transcript[id].finish, Finish::kCancelled);
    EXPECT_TRUE(rig.transcript[id].tokens.empty());
  }
  const Reply retry = rig.transcript.complete(request);
  EXPECT_EQ(retry.reused, 16U);
  EXPECT_EQ(retry.tokens, expected(request, 4));
}

TEST(Scheduling, NonFiniteLogitsFailOnlyTheirOwnRequest) {
  Rig rig(small(2, 64));
  const Request healthy{.prompt = {4, 5}, .max_tokens = 9};
  const Request poisoned{.prompt = {1, 2, ScriptedBackend::kPoison}};
  const RequestId id = rig.engine.submit(poisoned);
  EXPECT_EQ(rig.transcript.complete(healthy).tokens, expected(healthy, 9));
  EXPECT_EQ(rig.transcript[id].finish, Finish::kNonFinite);
  EXPECT_TRUE(rig.transcript[id].tokens.empty());
  EXPECT_EQ(rig.transcript.complete({.prompt = {1, 2, 3}, .max_tokens = 1}).reused, 0U);
  EXPECT_ERROR(generate(rig.engine, poisoned), "NaN");
}

TEST(Scheduling, RefusesInvalidRequests) {
  Rig rig({.sequences = 1, .context = 200, .pages = 2});
  const auto submit = [&](const Request& request) { return rig.engine.submit(request); };
  const auto with = [&](const Sampling& sampling) {
    return submit({.prompt = {1}, .max_tokens = 1, .sampling = sampling});
  };
  EXPECT_ERROR(submit({}), "empty");
  EXPECT_ERROR(submit({.prompt = counting(201)}), "201 tokens", "holds 200");
  EXPECT_ERROR(submit({.prompt = {1000}}), "token 1000", "vocabulary");
  EXPECT_ERROR(submit({.prompt = {-1}}), "token -1");
  EXPECT_ERROR(submit({.prompt = {1}, .max_tokens = 0}), "at least one");
  EXPECT_ERROR(submit({.prompt = {1}, .max_tokens = 129}), "129 positions", "holds 128");
  EXPECT_ERROR(with({.temperature = -1}), "temperature");
  EXPECT_ERROR(with({.top_k = -1}), "top-k");
  EXPECT_ERROR(with({.top_p = 1.5F}), "top-p");
  EXPECT_ERROR(with({.min_p = -0.1F}), "min-p");
  EXPECT_ERROR(with({.repeat_penalty = 0}), "repeat penalty");
  EXPECT_ERROR(with({.presence_penalty = std::numeric_limits<float>::quiet_NaN()}), "presence");
  EXPECT_ERROR(with({.penalty_window = -1}), "window");
  EXPECT_ERROR(full_capacity(1, kMaxContext + 1), "context");
  EXPECT_FALSE(rig.engine.busy());
}

/// More requests than sequences, rows or pages, arriving and being cancelled at random.
TEST(Scheduling, EveryRequestInACrowdGetsItsOwnAnswer) {
  std::size_t restores = 0;
  for (std::uint32_t trial = 0; trial < 60; ++trial) {
    SCOPED_TRACE(trial);
    std::mt19937 random(trial);
    const std::uint32_t seed = trial % 20;
    const std::size_t rows = 1 + (seed * seed / 2);
    Rig rig({.sequences = 1 + (seed % 12),
             .context = 192,
             .pages = 3 + seed,
             .rows = rows,
             .outputs = std::min<std::size_t>(rows, 1 + (seed % 7))},
            seed % 5 != 0, trial >= 20);
    std::map<RequestId, Request> requests;
    std::vector<TokenId> earlier;
    while (requests.size() < 30) {
      earlier.resize(std::min<std::size_t>(earlier.size(), random() % 150));
      const Request request{.prompt = joined(earlier, counting(1 + (random() % 40))),
                            .max_tokens = 1 + (random() % 50),
                            .sampling = {.seed = random() % 3},
                            .end_tokens = counting(20),
                            .boundaries = {random() % 80}};
      const RequestId id = rig.engine.submit(request);
      requests[id] = request;
      earlier = joined(request.prompt, expected(request, 10));
      for (auto steps = random() % 12; steps > 0; --steps) rig.transcript.step();
      if (random() % 4 == 0) rig.engine.cancel(id - (random() % 3));
    }
    rig.transcript.drain();
    for (const auto& [id, request] : requests) {
      const Reply& reply = rig.transcript[id];
      ASSERT_TRUE(reply.finish);
      ASSERT_EQ(reply.tokens, expected(request, reply.tokens.size()));
      EXPECT_EQ(reply.finish == Finish::kEndToken,
                std::ranges::any_of(reply.tokens, [](TokenId token) { return token < 20; }));
      EXPECT_TRUE(reply.finish != Finish::kLength || reply.tokens.size() == request.max_tokens);
    }
    restores += rig.backend.counts().restores;
  }
  EXPECT_GT(restores, 100U);
}

class RecurrentScheduling : public testing::Test {
 protected:
  /// How much of the prompt was reused, for a reply that must be right and cost only the rest.
  std::size_t reused_by(Request request) {
    request.max_tokens = 3;
    const std::size_t rows = rig.backend.counts().rows;
    const Reply reply = rig.transcript.complete(request);
    EXPECT_EQ(reply.tokens, expected(request, 3));
    EXPECT_EQ(rig.backend.counts().rows - rows, request.prompt.size() - reply.reused + 2);
    return reply.reused;
  }

  Rig rig{small(1, 256), true, true};
};

TEST_F(RecurrentScheduling, ContinuesAStateOnlyFromWhereItStands) {
  const Request first{.prompt = counting(30)};
  EXPECT_EQ(reused_by(first), 0U);
  const Request longer{.prompt = joined(first.prompt, expected(first, 3))};
  EXPECT_EQ(reused_by(longer), 32U);
  EXPECT_EQ(reused_by(longer), 0U);
  EXPECT_EQ(rig.backend.counts().saves + rig.backend.counts().restores, 0U);
}

TEST_F(RecurrentScheduling, TheRowQueuedPastAnEndTokenCountsAsTakenIn) {
  Request first{.prompt = counting(10)};
  const std::vector<TokenId> answer = expected(first, 4);
  first.end_tokens = {answer.back()};
  rig.transcript.complete(first);
  EXPECT_EQ(reused_by({.prompt = joined(joined(first.prompt, answer), {7, 8})}), 14U);
  rig.transcript.complete(first);
  EXPECT_EQ(reused_by({.prompt = joined(joined(first.prompt, expected(first, 3)), {7, 8})}), 0U);
}

TEST_F(RecurrentScheduling, ASavedStateServesEveryPromptThatStartsWithItsTokens) {
  EXPECT_EQ(reused_by({.prompt = counting(30), .boundaries = {21}}), 0U);
  EXPECT_EQ(reused_by({.prompt = counting(30), .boundaries = {21}}), 21U);
  EXPECT_EQ(reused_by({.prompt = joined(counting(21), {500})}), 21U);
  EXPECT_EQ(rig.backend.counts().saves, 1U);
  EXPECT_EQ(reused_by({.prompt = counting(50), .boundaries = {kUnlimited}}), 21U);
  EXPECT_EQ(reused_by({.prompt = counting(50), .boundaries = {5}}), 49U);
  EXPECT_EQ(reused_by({.prompt = counting(50), .max_reuse = 48}), 0U);
  EXPECT_EQ(reused_by({.prompt = counting(50)}), 0U) << "a fresh start drops the saved state";
}

TEST_F(RecurrentScheduling, ACancelledPromptKeepsBothItsStates) {
  reused_by({.prompt = counting(12), .boundaries = {10}});
  for (const auto& [next, reused] : {std::pair{counting(90), 26U}, {counting(20), 10U}}) {
    const RequestId id = rig.engine.submit({.prompt = counting(100), .boundaries = {99}});
    rig.transcript.step();
    rig.engine.cancel(id);
    EXPECT_EQ(reused_by({.prompt = next}), reused);
  }
}

TEST_F(RecurrentScheduling, NonFiniteLogitsDropTheSavedState) {
  rig.transcript.complete({.prompt = {1, 2, ScriptedBackend::kPoison}, .boundaries = {2}});
  EXPECT_EQ(reused_by({.prompt = {1, 2, 3}}), 0U);
}

TEST(Generate, HidesTheEndTokenAndStopsWhenAsked) {
  Rig rig;
  Request request{.prompt = counting(10)};
  const std::vector<TokenId> answer = expected(request, 6);
  request.end_tokens = {answer.back()};
  std::vector<TokenId> heard;
  Listener listener{.on_token = [&](TokenId token) { heard.push_back(token); }};
  EXPECT_EQ(generate(rig.engine, request, listener).generated, 6U);
  EXPECT_EQ(heard, expected(request, 5));

  heard.clear();
  listener.should_stop = [&] { return heard.size() == 2; };
  EXPECT_EQ(generate(rig.engine, request, listener).finish, Finish::kCancelled);
  EXPECT_EQ(heard, expected(request, 2));
  EXPECT_FALSE(rig.engine.busy());
}

TEST(Generate, ReportsWhatOfThePromptIsDoneNotWhatIsQueued) {
  for (const bool asynchronous : {true, false}) {
    Rig rig(small(1, 256), asynchronous);
    std::vector<std::size_t> progress;
    generate(rig.engine, {.prompt = counting(30), .max_tokens = 5},
             {.on_prompt = [&](std::size_t done) { progress.push_back(done); }});
    EXPECT_EQ(progress, (std::vector<std::size_t>{8, 16, 24}));
  }
}

Device choose(std::string_view wish, const cuda::Probe& probe) {
  return choose_device(parse_device(wish), probe);
}

TEST(DeviceChoice, OnlyAutoFallsBackAndItSaysWhy) {
  const cuda::Probe none{.problem = "no driver"};
  EXPECT_EQ(choose("auto", none).card, std::nullopt);
  EXPECT_EQ(choose("auto", none).why_cpu, "no driver");
  EXPECT_EQ(choose("cpu", none).why_cpu, "");
  EXPECT_ERROR(choose("cuda", none), "no driver");
  EXPECT_ERROR(choose("cuda:0", none), "no driver");
}

TEST(DeviceChoice, TakesTheFirstUsableCardOrTheNamedOne) {
  const cuda::Probe probe{
      .cards = {{.index = 0, .problem = "too old"}, {.index = 1}, {.index = 2}}};
  EXPECT_EQ(choose("auto", probe).card, 1);
  EXPECT_EQ(choose("cuda", probe).card, 1);
  EXPECT_EQ(choose("cuda:2", probe).card, 2);
  EXPECT_EQ(choose("cpu", probe).card, std::nullopt);
  EXPECT_ERROR(choose("cuda:0", probe), "cuda:0", "too old");
  EXPECT_ERROR(choose("cuda:3", probe), "cuda:3", "cuda:2");
  for (const char* text : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"}) {
    EXPECT_ERROR(parse_device(text), "not a device");
  }
}

}  // namespace
}  // namespace thinbit::test
