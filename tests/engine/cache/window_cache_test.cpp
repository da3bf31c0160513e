// Sliding windows over the scripted back end, which fails if a row's window has lost a position.

#include "backend/allocation_count.h"
#include "backend/window_pool.h"
#include "engine/scripted_rig.h"
#include "support/expect_error.h"

namespace thinbit::test {
namespace {

using Rig = ScriptedRig;
using Tokens = std::vector<TokenId>;

Capacity windowed(std::size_t window, std::size_t cached_windows = 2, std::size_t sequences = 1,
                  std::size_t rows = 64) {
  Capacity capacity = full_capacity(sequences, 16'384, rows);
  capacity.window = window;
  capacity.cached_windows = cached_windows;
  return with_window_pool(capacity);
}

/// Texts with different first tokens have no prefix in common.
Tokens text(std::size_t count, TokenId first = 0) {
  Tokens tokens = counting(count, first);
  for (TokenId& token : tokens) token %= 900;
  return tokens;
}

Tokens reply_to(Rig& rig, const Request& request) {
  Tokens reply = rig.transcript.complete(request).tokens;
  EXPECT_EQ(reply, expected(request, request.max_tokens));
  return reply;
}

TEST(Windows, APromptThatPartsBehindTheWindowEqualsAColdRun) {
  for (const std::size_t generated : {190U, 1500U}) {
    Rig rig(windowed(16, 0));
    const Request first{.prompt = text(10), .max_tokens = generated};
    Tokens parted = joined(first.prompt, reply_to(rig, first));
    parted.resize(generated > 200 ? 500 : 50);
    // The first page is kept for the prompt's end. Later ones are gone, and one window is not
    // enough to compute them again.
    EXPECT_EQ(rig.reused_by({.prompt = joined(parted, text(30, 700))}), generated > 200 ? 64 : 50);
    EXPECT_EQ(rig.reused_by({.prompt = joined(parted, text(30, 800))}), parted.size())
        << "where two prompts have parted, a third finds the window";
  }
}

TEST(Windows, ARegeneratedReplyFindsItsPromptBehindALongReply) {
  for (const std::size_t rows : {64U, 2048U}) {
    Rig rig(windowed(1024, 2, 1, rows));
    const Request request{.prompt = text(5000), .max_tokens = 3000, .sampling = {.seed = 1}};
    const Tokens reply = reply_to(rig, request);
    EXPECT_EQ(rig.reused_by({.prompt = request.prompt}), 4999U);
    EXPECT_EQ(rig.reused_by({.prompt = joined(joined(request.prompt, reply), {5})}), 7999U)
        << "the end of the first reply is still there";
  }
}

TEST(Windows, RejectedDraftsPastTheWindowLeaveNoTrace) {
  for (const Drafts drafts : {Drafts::kModel, Drafts::kLayer}) {
    Rig rig(with_drafts(windowed(16, 0), kMaxDrafts), true, false, drafts, {.adaptive = false}, 16);
    rig.draft_model.wrong_percent = rig.backend.wrong_layer_percent = 100;
    const Request request{.prompt = text(100), .max_tokens = 600};
    const Reply reply = rig.transcript.complete(request);
    EXPECT_EQ(reply.tokens, expected(request, 600));
    EXPECT_GT(reply.drafted, 580 * kMaxDrafts);
    EXPECT_LT(reply.accepted, 5U);
  }
}

TEST(Windows, AnAgentsTurnsCostOnlyTheirNewTokens) {
  Rig rig(windowed(1024, 2, 1, 2048));
  const Tokens opening{901, 902};  // of the reasoning, which the template later drops
  const auto turn = [&](const Tokens& history) {
    return Request{.prompt = joined(history, opening), .boundaries = {history.size()}};
  };
  Tokens history = text(6000);
  EXPECT_EQ(rig.reused_by(turn(history)), 0U);
  for (const std::size_t result : {80U, 2500U, 600U}) {
    const Tokens called = joined(turn(history).prompt, expected(turn(history), 3));
    history = joined(called, text(result, 400));
    EXPECT_EQ(rig.reused_by(turn(history)), called.size() - 1);
    EXPECT_EQ(rig.reused_by(turn(text(600, static_cast<TokenId>(result)))), 0U) << "for a title";
  }
  Request reasoning = turn(history);
  reasoning.max_tokens = 2500;
  reply_to(rig, reasoning);
  EXPECT_EQ(rig.reused_by(turn(joined(history, text(120, 400)))), history.size());
}

TEST(Windows, TheLastUserMessageIsKeptThroughManyToolCalls) {
  Rig rig(windowed(1024, 2, 1, 2048));
  const Tokens asked = text(4000);
  Tokens history = asked;
  for (int call = 0; call < 8; ++call) {
    const Request request{
        .prompt = history, .max_tokens = 700, .boundaries = {1500, asked.size(), history.size()}};
    history = joined(joined(history, reply_to(rig, request)), text(300, 400));
  }
  // The user's next message makes the template drop all reasoning since the last.
  EXPECT_EQ(rig.reused_by({.prompt = joined(asked, {998, 998})}), asked.size());
}

TEST(Windows, ALongToolResultIsCutRatherThanEvictTheLastUserMessage) {
  for (const std::size_t result : {1300U, 2048U, 5000U}) {
    Rig rig(windowed(1024, 2, 1, 2048));
    const Tokens asked = text(4000);
    Tokens history = asked;
    std::size_t computed = 0;
    for (int call = 0; call < 3; ++call) {
      const Request request{
          .prompt = history, .max_tokens = 200, .boundaries = {1500, asked.size(), history.size()}};
      const std::size_t batches = rig.engine.counters().batches;
      const Reply reply = rig.transcript.complete(request);
      EXPECT_EQ(reply.tokens, expected(request, 200));
      EXPECT_EQ(reply.reused, computed);
      EXPECT_LE(rig.engine.counters().batches - batches,
                201 + ((history.size() - computed) / 1024));
      computed = history.size() + 199;
      history = joined(joined(history, reply.tokens), text(result, 400));
    }
    EXPECT_EQ(rig.reused_by({.prompt = joined(asked, {998, 998})}), asked.size()) << result;
  }
}

TEST(Windows, AnAgentsNextStepPartsAtTheMarkerAndItsNextTurnAtTheQuestion) {
  constexpr TokenId kMarker = 950;
  Rig rig(windowed(1024, 2, 1, 2048));
  const Tokens asked = text(4000);
  const Tokens reasoning = joined(text(4000, 7), {kMarker});
  const Tokens reply = joined(reasoning, joined(text(300, 9), {kMarker}));
  Tokens history = asked;
  std::size_t parting = 0;
  for (int call = 0; call < 3; ++call) {
    const Request request{.prompt = history,
                          .max_tokens = reply.size(),
                          .boundaries = {1500, asked.size(), history.size()},
                          .markers = {{kMarker}, asked.size()},
                          .forced_tokens = reply};
    EXPECT_EQ(rig.transcript.complete(request).reused, parting);
    parting = history.size() + reasoning.size();
    history =
        joined(joined(history, reasoning), text(1600, 400));  // the call reworded, and a result
  }
  EXPECT_EQ(rig.reused_by({.prompt = joined(asked, {998, 998})}), asked.size());
}

TEST(Windows, APromptMayPartShortlyBeforeTheEndOfAReply) {
  for (std::size_t generated = 600; generated < 670; generated += 7) {
    Rig rig(windowed(128, 0));
    const Request request{.prompt = text(300), .max_tokens = generated};
    Tokens stopped = joined(request.prompt, reply_to(rig, request));
    stopped.resize(stopped.size() - kWindowRewind);
    EXPECT_EQ(rig.reused_by({.prompt = joined(stopped, {998, 998})}), stopped.size());
  }
}

TEST(Windows, ASharedOpeningIsKeptWhileTheRestOfItsPromptPasses) {
  Rig rig(windowed(128, 3));
  const Tokens opening = text(500);
  rig.reused_by({.prompt = joined(opening, text(3000, 1)), .boundaries = {500, 3498}});
  EXPECT_EQ(rig.reused_by({.prompt = joined(opening, text(40, 2))}), 500U);
}

TEST(Windows, ChoicesShareOneComputationOfTheirPrompt) {
  Rig rig(windowed(128, 0, 3, 256));
  std::map<RequestId, Request> requests;
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    const Request request{.prompt = text(2000), .max_tokens = 300, .sampling = {.seed = seed}};
    requests[rig.engine.submit(request)] = request;
  }
  rig.transcript.drain();
  EXPECT_EQ(rig.engine.counters().reused_tokens, 2U * 1999);
  for (const auto& [id, request] : requests) {
    EXPECT_EQ(rig.transcript[id].tokens, expected(request, 300));
  }
}

TEST(Windows, PromptsFillTheirBatchesAndRepliesHoldOneWindowWithoutAllocating) {
  Rig rig(windowed(1024, 0, 1, 2048));
  rig.reused_by({.prompt = text(37)});  // so that the chunks start within a page
  std::vector<std::size_t> batches;
  batches.reserve(2000);
  rig.backend.on_submit = [&](std::size_t rows) { batches.push_back(rows); };
  Request request{.prompt = text(37 + (4 * 2048)), .max_tokens = 1500};
  request.markers.tokens = {expected(request, 100).back()};
  rig.engine.submit(request);
  while (batches.size() < 6) rig.engine.step();
  EXPECT_EQ(batches, (std::vector<std::size_t>{2048, 2048, 2048, 2048, 1, 1}));
  std::size_t most_in_use = 0;
  const std::size_t allocations_before = allocation_count();
  while (rig.engine.busy()) {
    rig.engine.step();
    most_in_use = std::max(most_in_use, rig.engine.counters().window_pages_in_use);
  }
  EXPECT_EQ(allocation_count(), allocations_before);
  EXPECT_EQ(most_in_use, 19U);
}

TEST(Windows, ADraftModelResumesFromItsOwnWindows) {
  for (const std::size_t window : {0U, 128U}) {  // of the model that it drafts for
    Rig rig(with_drafts(windowed(window), kMaxDrafts), true, false, Drafts::kModel,
            {.adaptive = false}, 200);
    EXPECT_LT(rig.draft_capacity.window_pages, 20U);
    const Request first{.prompt = text(2000), .max_tokens = 900};
    const Request next{.prompt = joined(joined(first.prompt, reply_to(rig, first)), {5, 6}),
                       .max_tokens = 20};
    for (const Request& request : {next, Request{.prompt = first.prompt, .max_tokens = 20}}) {
      const std::size_t rows = rig.draft_model.counts().rows;
      const Reply reply = rig.transcript.complete(request);
      EXPECT_EQ(reply.accepted, reply.drafted);
      EXPECT_GT(reply.accepted, 10U);
      EXPECT_LT(rig.draft_model.counts().rows - rows, kPageTokens + 40);
    }
  }
}

TEST(Windows, APoolThatCouldRunOutIsRefused) {
  Capacity capacity = windowed(128, 0, 2);
  --capacity.window_pages;
  EXPECT_ERROR(Rig{capacity}, "2 sequences", "need 11 window pages, not 10");
}

}  // namespace
}  // namespace thinbit::test
