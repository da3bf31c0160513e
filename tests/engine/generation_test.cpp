// The engine over real back ends, with a tiny model.

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "base/error.h"
#include "engine/evaluate.h"
#include "engine/model_fixture.h"
#include "service/device.h"
#include "support/expect_error.h"

namespace thinbit::test {
namespace {

class Generation : public ModelTest {
 protected:
  [[nodiscard]] std::vector<TokenId> alone(const Request& request) const {
    return rig().transcript.complete(request).tokens;
  }
};
THINBIT_TEST_ON_EVERY_BACKEND(Generation);

TEST_P(Generation, GreedyTokensHaveTheBestLogitsOfTheWholeText) {
  const Request request{.prompt = counting(59), .max_tokens = 12};
  EXPECT_TRUE(is_reply_to(request, alone(request)));
}

TEST_P(Generation, TheAllowanceForNearTiesHidesNoWrongSeedOrPrompt) {
  const Request request{.prompt = counting(20), .max_tokens = 6, .sampling = kVaried};
  Request other_seed = request;
  ++other_seed.sampling.seed;
  Request other_start = request;
  std::fill_n(other_start.prompt.begin(), 19, 200);
  EXPECT_TRUE(is_reply_to(request, alone(request)));
  EXPECT_FALSE(is_reply_to(request, alone(other_seed)));
  EXPECT_FALSE(is_reply_to(request, alone(other_start)));
}

TEST_P(Generation, ASeedDecidesTheReply) {
  Request request{.prompt = counting(5), .max_tokens = 16, .sampling = kVaried};
  const std::vector<TokenId> reply = alone(request);
  EXPECT_GT(std::set(reply.begin(), reply.end()).size(), 8U);
  EXPECT_EQ(alone(request), reply);
  ++request.sampling.seed;
  EXPECT_NE(alone(request), reply);
}

TEST_P(Generation, RequestsTogetherEqualTheirSoloRuns) {
  Rig shared = rig(full_capacity(3, 160));
  std::map<RequestId, Request> requests;
  for (const TokenId size : {1, 61, 9, 20}) {
    const Request request{.prompt = counting(static_cast<std::size_t>(size), size),
                          .max_tokens = 6,
                          .sampling = kVaried};
    requests[shared.engine.submit(request)] = request;
  }
  shared.transcript.drain();
  for (const auto& [id, request] : requests) {
    EXPECT_TRUE(is_reply_to(request, shared.transcript[id].tokens));
  }
}

TEST_P(Generation, TokensComeWithTheirOwnLogitsBesideAnotherReply) {
  Rig shared = rig(full_capacity(2, 160));
  shared.engine.submit({.prompt = counting(9), .sampling = kVaried});
  const RequestId id = shared.engine.submit(
      {.prompt = counting(20, 7), .max_tokens = 8, .sampling = kVaried, .logits = model.logits});
  for (std::int32_t position = 19; position < 27;) {
    for (const Event& event : shared.engine.step()) {
      ASSERT_EQ(event.logits.size(), event.request == id ? model.vocabulary : 0);
      if (event.request != id) continue;
      std::vector<float> scores = event.logits;
      for (TokenId token = 0; float& score : scores) {
        score -= kVaried.temperature * std::log(-std::log(kVaried.uniform(position, token++)));
      }
      EXPECT_NEAR(scores[static_cast<std::size_t>(*event.token)], std::ranges::max(scores), 1e-3);
      ++position;
    }
  }
}

TEST_P(Generation, ATurnAfterACancelledReplyEqualsAFreshRun) {
  Rig chat = rig();
  const Request first{.prompt = counting(60), .sampling = kVaried};
  const RequestId id = chat.engine.submit(first);
  while (chat.transcript[id].tokens.size() < 6) chat.transcript.step();
  chat.engine.cancel(id);

  const Request second{
      .prompt = joined(joined(first.prompt, chat.transcript[id].tokens), {9, 8, 7}),
      .max_tokens = 6,
      .sampling = kVaried};
  const Reply reply = chat.transcript.complete(second);
  EXPECT_EQ(chat.transcript[id].finish, Finish::kCancelled);
  EXPECT_EQ(chat.transcript[id].tokens.size(), 6U);
  EXPECT_GE(reply.reused, 65U);
  EXPECT_TRUE(is_reply_to(second, reply.tokens));
}

TEST_P(Generation, ChoicesThatShareAPromptAndArePreemptedEqualTheirSoloRuns) {
  check_crowded_choices();
}

TEST_P(Generation, AGuidedReplyHasItsMasksAndLogprobsAndLeavesItsNeighbourAlone) {
  Rig shared = rig(full_capacity(2, 160));
  const Request plain{.prompt = text(9, 1), .max_tokens = 12, .sampling = kVaried};
  const RequestId neighbour = shared.engine.submit(plain);
  const Reply guided = shared.transcript.complete({.prompt = text(5, 2),
                                                   .max_tokens = 8,
                                                   .sampling = {.logprobs = true},
                                                   .logit_bias = {{12, 1000}},
                                                   .constraint = counting_in_fives()});
  shared.transcript.drain();
  EXPECT_TRUE(is_reply_to(plain, shared.transcript[neighbour].tokens));
  ASSERT_EQ(guided.logprobs.size(), 8U);
  for (std::size_t i = 0; i < 8; ++i) {
    EXPECT_EQ(static_cast<std::size_t>(guided.tokens[i]) % 5, i % 5);
    EXPECT_EQ(guided.tokens[i] == 12, i % 5 == 2);
    EXPECT_EQ(guided.logprobs[i].top[0].token, guided.tokens[i]);
    EXPECT_EQ(guided.logprobs[i].top[0].logprob, guided.logprobs[i].chosen);
  }
}

TEST_P(Generation, AFullContextEndsTheReply) {
  Request request{.prompt = counting(60), .sampling = kVaried};
  const Reply reply = rig(full_capacity(1, 64)).transcript.complete(request);
  EXPECT_EQ(reply.finish, Finish::kContextFull);
  request.max_tokens = 5;
  EXPECT_TRUE(is_reply_to(request, reply.tokens));
}

TEST_P(Generation, NonFiniteLogitsAreAnError) {
  auto& head = std::get<Projection>(model.head.back());
  head.bias.assign(model.vocabulary, 0);
  head.bias.back() = std::numeric_limits<float>::infinity();
  Rig broken = rig();
  EXPECT_EQ(broken.transcript.complete({.prompt = {1, 2}}).error, kNonFiniteMessage);
  EXPECT_ERROR(
      evaluate(*rig().backend, full_capacity(1, 160), model, counting(2), 1, [](auto, auto) {}),
      "NaN");
}

class HybridGeneration : public ModelTest {
 protected:
  HybridGeneration() : ModelTest({.architecture = "qwen35", .rotation_block = 128}) {}
};
THINBIT_TEST_ON_EVERY_BACKEND(HybridGeneration);

TEST_P(HybridGeneration, SixRequestsKeepToThemselvesWhenOneIsCancelledAndItsSequenceReused) {
  Rig shared = rig(full_capacity(6, 160, 32));
  std::map<RequestId, Request> requests;
  const auto submit = [&](std::uint32_t seed, std::size_t length) {
    const Request request{.prompt = text(length, seed), .max_tokens = 12, .sampling = kVaried};
    return requests.emplace(shared.engine.submit(request), request).first->first;
  };
  const RequestId cancelled = submit(0, 40);
  for (std::uint32_t seed = 1; seed < 6; ++seed) submit(seed, 3 * std::size_t{seed});
  while (shared.transcript[cancelled].tokens.size() < 4) shared.transcript.step();
  shared.engine.cancel(cancelled);
  requests.erase(cancelled);
  submit(6, 1);  // so short that what the state held would decide its reply
  shared.transcript.drain();
  EXPECT_EQ(shared.transcript[cancelled].finish, Finish::kCancelled);
  for (const auto& [id, request] : requests) {
    EXPECT_TRUE(is_reply_to(request, shared.transcript[id].tokens));
  }
}

TEST_P(HybridGeneration, TurnsFromTheEndOfAReplyAndFromABoundaryEqualFreshRuns) {
  Capacity capacity = full_capacity(1, 256);
  capacity.snapshots = 3;
  Rig chat = rig(capacity);
  Request request{.prompt = text(70, 1), .max_tokens = 8, .sampling = kVaried, .boundaries = {67}};
  request.prompt = joined(request.prompt, chat.transcript.complete(request).tokens);
  const Reply continued = chat.transcript.complete(request);
  EXPECT_EQ(continued.reused, 77U);
  EXPECT_TRUE(is_reply_to(request, continued.tokens));

  request.prompt = joined(text(67, 1), {9});
  const Reply rewritten = chat.transcript.complete(request);
  EXPECT_EQ(rewritten.reused, 67U);
  EXPECT_TRUE(is_reply_to(request, rewritten.tokens));
}

TEST_P(HybridGeneration, ChoicesThatShareAPromptAndArePreemptedEqualTheirSoloRuns) {
  check_crowded_choices();
}

class ExpertGeneration : public ModelTest {};
THINBIT_TEST_ON_EVERY_BACKEND(ExpertGeneration);

TEST_P(ExpertGeneration, ChoicesThatShareAPromptAndArePreemptedEqualTheirSoloRuns) {
  for (const char* family : {"qwen3moe", "qwen35moe", "granitemoe"}) {
    SCOPED_TRACE(family);
    model = load({.architecture = family, .expert_size = 64});
    check_crowded_choices();
  }
}

TEST_P(ExpertGeneration, ForcedRepliesAreWhatTheNextTurnsContinueFrom) {
  model = load({.architecture = "qwen3moe", .expert_size = 64});
  Rig chat = rig(full_capacity(2, 160));
  std::map<RequestId, Request> requests;
  for (const std::uint32_t seed : {1U, 2U}) {
    const Request request{
        .prompt = text(seed, seed), .max_tokens = 9, .forced_tokens = text(9, seed + 2)};
    requests[chat.engine.submit(request)] = request;
  }
  chat.transcript.drain();
  for (const auto& [id, request] : requests) {
    EXPECT_EQ(chat.transcript[id].tokens, request.forced_tokens);
    const Request next{.prompt = joined(request.prompt, request.forced_tokens),
                       .max_tokens = 8,
                       .sampling = kVaried};
    const Reply reply = chat.transcript.complete(next);
    EXPECT_EQ(reply.reused, next.prompt.size() - 1);
    EXPECT_TRUE(is_reply_to(next, reply.tokens));
  }
  EXPECT_ERROR(chat.engine.check({.prompt = {1}, .max_tokens = 2, .forced_tokens = {1}}), "forced");
  EXPECT_ERROR(chat.engine.check({.prompt = {1}, .max_tokens = 1, .forced_tokens = {-1}}),
               "vocabulary");
}

class Graphs : public Generation {};
INSTANTIATE_TEST_SUITE_P(, Graphs, testing::Values(BackendKind::kCuda),
                         testing::PrintToStringParamName());

TEST_P(Graphs, OnAndOffGiveTheSameTokens) {
  const Capacity capacity = full_capacity(1, 512);
  const Request request{.prompt = counting(21), .max_tokens = 400, .sampling = kVaried};
  const auto reply = [&](bool graphs) {
    const BackendOptions options{.graphs = graphs, .portable = cuda::portable_kernels_requested()};
    Rig one(thinbit::make_backend(open_device(parse_device("cuda")), model, capacity, options),
            capacity, model);
    return one.transcript.complete(request).tokens;
  };
  const std::vector<TokenId> with_graphs = reply(true);
  EXPECT_EQ(with_graphs.size(), 400U);
  EXPECT_EQ(with_graphs, reply(false));
}

TEST(CrossEntropy, IsTheNegativeLogOfTheSoftmax) {
  const std::vector<float> logits{1000, 1000 + std::log(3.0F), -1000};
  EXPECT_NEAR(cross_entropy(logits, 0), std::log(4.0), 1e-4);
  EXPECT_NEAR(cross_entropy(logits, 2), 2000 + std::log(4.0), 1e-3);
}

}  // namespace
}  // namespace thinbit::test
