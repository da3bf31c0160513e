#include <algorithm>
#include <limits>
#include <stdexcept>

#include "backend/allocation_count.h"
#include "base/error.h"
#include "engine/scripted_rig.h"
#include "support/expect_error.h"

namespace thinbit::test {
namespace {

using Rig = ScriptedRig;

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

TEST(Scheduling, AForcedReplyKeepsTwoStepsInFlightAndIsWhatTheCacheHolds) {
  for (const bool recurrent : {false, true}) {
    Rig rig(small(1, 256), true, recurrent);
    const Request request{.prompt = {1}, .max_tokens = 70, .forced_tokens = counting(70, 100)};
    const RequestId id = rig.engine.submit(request);
    for (std::size_t tokens = 1; tokens < 70; ++tokens) {
      rig.transcript.step();
      EXPECT_EQ(rig.backend.counts().submitted, tokens + 1);
    }
    rig.transcript.drain();
    EXPECT_EQ(rig.transcript[id].tokens, request.forced_tokens);
    EXPECT_EQ(rig.reused_by({.prompt = joined({1}, request.forced_tokens)}), 70U);
  }
}

TEST(Scheduling, DecodingAllocatesAndUploadsNothing) {
  Rig rig(small(2, 512));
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
  EXPECT_EQ(rig.backend.counts().mask_uploads, 0U);
}

TEST(Scheduling, ALongReplyTakesItsPagesInRunsWithoutAllocating) {
  Rig rig(small(1, 4096));
  rig.engine.submit({.prompt = {1}, .max_tokens = 1200});
  rig.engine.step();
  EXPECT_EQ(rig.engine.counters().pages_in_use, 1 + Scheduler::kSparePages);
  const std::size_t allocations_before = allocation_count();
  while (rig.engine.busy()) rig.engine.step();
  EXPECT_EQ(allocation_count(), allocations_before);
  EXPECT_EQ(rig.backend.counts().page_uploads, 3U);
}

TEST(Scheduling, SettingsAreUploadedOnlyWhenTheyChange) {
  Rig rig;
  rig.transcript.complete({.prompt = {1}, .max_tokens = 5});
  rig.transcript.complete({.prompt = {2}, .max_tokens = 5});
  EXPECT_EQ(rig.backend.counts().sampling_uploads, 1U);
  rig.transcript.complete({.prompt = {2}, .max_tokens = 100, .sampling = {.seed = 9}});
  EXPECT_EQ(rig.backend.counts().sampling_uploads, 2U);
}

TEST(Scheduling, ALongPromptHoldsUpNeitherRepliesNorShortPrompts) {
  Rig rig(full_capacity(3, 8192, 2048), false);
  rig.engine.submit({.prompt = std::vector<TokenId>(8000, 7)});
  rig.transcript.step();
  EXPECT_EQ(rig.backend.last_rows().size(), 2048U);
  const RequestId id = rig.engine.submit({.prompt = counting(30)});
  for (std::size_t tokens = 1; tokens < 5; ++tokens) {
    rig.transcript.step();
    EXPECT_EQ(rig.transcript[id].tokens.size(), tokens);
    EXPECT_EQ(rig.backend.last_rows().size(), tokens == 1 ? 2048U : 512U + 1);
  }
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
            (Rows{{2, 0}, {2, 1}, {3, 0}, {3, 1}, {3, 2}, {1, 0}, {1, 1}, {1, 2}, {0, 0}}));
  EXPECT_EQ(next_batch(), (Rows{{3, 3}, {3, 4}, {3, 5}, {0, 1}, {1, 3}, {2, 2}}));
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

TEST(Scheduling, StopsWhenTheContextIsFull) {
  for (const std::size_t prompt : {60U, 64U}) {
    Rig rig(small(1, 64));
    const Request request{.prompt = counting(prompt)};
    const Reply reply = rig.transcript.complete(request);
    EXPECT_EQ(reply.tokens, expected(request, 64 - prompt + 1));
    EXPECT_EQ(reply.finish, Finish::kContextFull);
  }
}

TEST(Scheduling, CancellingFreesTheSequenceWithinAStepAndKeepsWhatWasComputed) {
  for (const bool recurrent : {false, true}) {
    // Steps before cancelling, and the positions computed by then, the batch in flight included.
    for (const auto& [steps, computed] : {std::pair{0, 0U}, {1, 16U}, {15, 99U}}) {
      Rig rig(small(1, 256), true, recurrent);
      const Request request{.prompt = counting(100), .max_tokens = 9, .boundaries = {99}};
      const RequestId first = rig.engine.submit(request);
      const RequestId queued = rig.engine.submit(request);
      for (int step = 0; step < steps; ++step) rig.transcript.step();
      const std::size_t heard = rig.transcript[first].tokens.size();
      const std::size_t rows = rig.backend.counts().rows;
      for (const RequestId id : {queued, first, first}) rig.engine.cancel(id);
      rig.transcript.step();
      EXPECT_FALSE(rig.engine.busy());
      EXPECT_EQ(rig.backend.counts().rows, rows);
      EXPECT_EQ(rig.engine.counters().pages_in_use, 0U);
      EXPECT_EQ(rig.transcript[first].finish, Finish::kCancelled);
      EXPECT_EQ(rig.transcript[queued].finish, Finish::kCancelled);
      EXPECT_EQ(rig.transcript[first].tokens.size(), heard);
      EXPECT_EQ(heard > 0, steps == 15);
      EXPECT_EQ(rig.reused_by(request), computed);
    }
  }
}

TEST(Scheduling, TheYoungestIsPreemptedWhenPagesRunOutAndResumesBeforeLaterArrivals) {
  for (const bool recurrent : {false, true}) {
    Rig rig({.sequences = 3, .context = 256, .pages = 4, .rows = 8, .outputs = 3}, true, recurrent);
    const Request older{.prompt = counting(10), .max_tokens = 200};
    const Request younger{.prompt = counting(10, 50), .max_tokens = 200};
    const RequestId first = rig.engine.submit(older);
    const RequestId second = rig.engine.submit(younger);
    while (rig.engine.counters().preemptions == 0 && rig.engine.busy()) rig.transcript.step();
    const std::size_t heard = rig.transcript[second].tokens.size();
    EXPECT_GT(heard, 100U);

    const RequestId late = rig.engine.submit({.prompt = {5}, .max_tokens = 1});
    while (!rig.transcript[first].finish) rig.transcript.step();
    EXPECT_EQ(rig.transcript[second].tokens.size(), heard);
    EXPECT_FALSE(rig.transcript[late].finish);
    EXPECT_EQ(rig.engine.counters().waiting, 2U);
    rig.transcript.drain();
    EXPECT_EQ(rig.transcript[first].tokens, expected(older, 200));
    EXPECT_EQ(rig.transcript[second].tokens, expected(younger, 200));
    const Counters counters = rig.engine.counters();
    EXPECT_EQ(counters.preemptions, 1U);
    EXPECT_EQ(counters.prompt_tokens, 21U);
    EXPECT_EQ(counters.generated_tokens, 401U);
    EXPECT_EQ(counters.rows, rig.backend.counts().rows);
  }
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
  EXPECT_EQ(rig.transcript.complete(poisoned).error, kNonFiniteMessage);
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
  EXPECT_ERROR(submit({.prompt = {1}, .logit_bias = {{1000, 1}}}), "token 1000", "bias");
  EXPECT_ERROR(submit({.prompt = {1}, .logit_bias = {{3, 1e9F}}}), "logit bias", "10000");
  EXPECT_ERROR(submit({.prompt = {1}, .logit_bias = {{3, 1}, {4, 1}, {3, 2}}}), "token 3", "two");
  EXPECT_ERROR(submit({.prompt = {1}, .logit_bias = std::vector<LogitBias>(1025)}), "most 1024");
  EXPECT_ERROR(full_capacity(1, kMaxContext + 1), "context");
  EXPECT_FALSE(rig.engine.busy());
}

TEST(Guidance, BiasesMasksAndLogprobsEndWithTheirRequest) {
  Rig rig;
  const Reply forced = rig.transcript.complete(
      {.prompt = {1}, .max_tokens = 2, .sampling = {.logprobs = true}, .logit_bias = {{7, 100}}});
  EXPECT_EQ(forced.tokens, (std::vector<TokenId>{7, 7}));
  ASSERT_EQ(forced.logprobs.size(), 2U);
  EXPECT_EQ(forced.logprobs[1].chosen, -7);
  Request request{.prompt = {1}, .max_tokens = 9, .constraint = counting_in_fives()};
  const Reply masked = rig.transcript.complete(request);
  for (TokenId next = 0; const TokenId token : masked.tokens) EXPECT_EQ(token % 5, next++ % 5);
  EXPECT_TRUE(masked.logprobs.empty());
  request.constraint = nullptr;
  EXPECT_EQ(rig.transcript.complete(request).tokens, expected(request, 9));
}

TEST(Guidance, AConstrainedNeighbourLeavesAReplyARowInEveryBatchAndTwoInFlight) {
  Rig rig(small(2, 256));
  const RequestId paced = rig.engine.submit({.prompt = {1}, .constraint = counting_in_fives()});
  const RequestId plain = rig.engine.submit({.prompt = {2}});
  for (std::size_t step = 1; step <= 20; ++step) {
    rig.transcript.step();
    EXPECT_EQ(rig.transcript[plain].tokens.size(), step);
    EXPECT_EQ(rig.backend.counts().submitted, step + 1);
  }
  EXPECT_EQ(rig.transcript[paced].tokens.size(), 10U);
}

TEST(Guidance, ASlowMaskHoldsUpOnlyItsOwnRequest) {
  for (const Drafts drafts : {Drafts::kNone, Drafts::kModel}) {
    Capacity capacity = small(3, 256);
    if (drafts != Drafts::kNone) capacity = with_drafts(capacity, 1);
    Rig rig(capacity, true, false, drafts);
    const auto constraint = counting_in_fives();
    constraint->is_busy = true;
    const RequestId slow =
        rig.engine.submit({.prompt = counting(20), .max_tokens = 9, .constraint = constraint});
    for (int round = 0; round < 2; ++round) {
      const std::size_t before = rig.transcript[slow].tokens.size();
      EXPECT_EQ(rig.transcript.complete({.prompt = {2}, .max_tokens = 20}).tokens.size(), 20U);
      const Request paced{.prompt = {3}, .max_tokens = 20, .constraint = counting_in_fives()};
      EXPECT_EQ(rig.transcript.complete(paced).tokens.size(), 20U);
      EXPECT_LE(rig.transcript[slow].tokens.size(), before + round);  // one may have been in flight
      constraint->is_busy = false;
      while (rig.transcript[slow].tokens.size() <= before + round) rig.transcript.step();
      constraint->is_busy = round == 0;
    }
    rig.transcript.drain();
    ASSERT_EQ(rig.transcript[slow].tokens.size(), 9U);
    for (int i = 0; i < 9; ++i) EXPECT_EQ(rig.transcript[slow].tokens[i] % 5, i % 5);
  }
}

TEST(Guidance, ConstrainedRepliesOnTheirOwnShareEachBatch) {
  Rig rig(small(2, 256));
  rig.engine.submit({.prompt = {1}, .constraint = counting_in_fives(2)});
  rig.engine.submit({.prompt = {2}, .constraint = counting_in_fives(3)});
  rig.engine.submit({.prompt = {3}});
  for (int step = 0; step < 5; ++step) rig.transcript.step();
  for (int step = 0; step < 5; ++step) EXPECT_EQ(rig.engine.step().size(), 2U);
}

TEST(Guidance, FreeTokensAreQueuedAheadAndTheFirstMaskStillComesInTime) {
  Rig rig;
  Request request{.prompt = {1}, .max_tokens = 14, .constraint = counting_in_fives(10)};
  const RequestId id = rig.engine.submit(request);
  for (std::size_t step = 1; step <= 14; ++step) {
    rig.transcript.step();
    EXPECT_EQ(rig.backend.counts().submitted, step < 10 ? step + 1 : step);
  }
  EXPECT_EQ(rig.backend.counts().mask_uploads, 4U);
  request.constraint = counting_in_fives(10);
  EXPECT_EQ(rig.transcript[id].tokens, expected(request, 14));
}

TEST(Guidance, ABrokenConstraintFailsOnlyItsOwnRequest) {
  struct Unaccepting final : TokenConstraint {
    bool fill_mask(std::span<std::uint32_t> /*mask*/) override { return false; }
    void accept(TokenId /*token*/) override { fail("not that one"); }
  };
  const auto throws = [](const std::vector<TokenId>& reply, TokenId /*next*/) {
    return reply.size() < 3 ? true : throw std::runtime_error("too deep");
  };
  const auto only_padding = [](const std::vector<TokenId>& /*reply*/, TokenId next) {
    return next >= 1000;
  };
  const std::vector<std::pair<std::shared_ptr<TokenConstraint>, std::string>> cases{
      {std::make_shared<Unaccepting>(), "not that one"},
      {std::make_shared<RuleConstraint>(throws), "too deep"},
      {std::make_shared<RuleConstraint>(only_padding), "the constraint allows no token"}};
  Rig rig(small(2, 64));
  for (const auto& [constraint, error] : cases) {
    const RequestId id = rig.engine.submit({.prompt = {1, 2}, .constraint = constraint});
    const Request healthy{.prompt = {4, 5}, .max_tokens = 12};
    EXPECT_EQ(rig.transcript.complete(healthy).tokens, expected(healthy, 12));
    EXPECT_EQ(rig.transcript[id].finish, Finish::kConstraint);
    EXPECT_EQ(rig.transcript[id].error, error);
    EXPECT_EQ(rig.engine.counters().pages_in_use, 0U);
  }
}

TEST(Scheduling, ProgressIsWhatOfThePromptIsDoneNotWhatIsQueued) {
  for (const bool asynchronous : {true, false}) {
    Rig rig(small(1, 256), asynchronous);
    std::vector<std::size_t> progress;
    const RequestId id = rig.engine.submit({.prompt = counting(30), .max_tokens = 5});
    while (rig.engine.step().empty()) progress.push_back(rig.engine.progress(id));
    EXPECT_EQ(progress, (std::vector<std::size_t>{8, 16, 24}));
  }
}

}  // namespace
}  // namespace thinbit::test
