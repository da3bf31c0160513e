// What a server asks of the engine: crowds of requests, and other threads.

#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <random>
#include <semaphore>
#include <stdexcept>

#include "backend/window_pool.h"
#include "engine/engine_thread.h"
#include "engine/scripted_rig.h"
#include "support/expect_error.h"

namespace thinbit::test {
namespace {

using Rig = ScriptedRig;
using Tokens = std::vector<TokenId>;

/// More requests than sequences, rows, pages or snapshots, with every feature, arriving and being
/// cancelled at random. With windows the texts are longer, so that the window pool runs out too.
class Crowd {
 public:
  Crowd(std::uint32_t seed, bool recurrent, Drafts drafts = Drafts::kNone, bool windowed = false)
      : random_(seed),
        speculates_(drafts != Drafts::kNone),
        scale_(windowed ? 3 : 1),
        capacity_(windowed ? with_random_window(random_capacity()) : random_capacity()),
        rig_(capacity_, seed % 5 != 0, recurrent, drafts, random_speculation(),
             windowed ? kWindows[seed / 2 % kWindows.size()] : 0) {
    rig_.draft_model.wrong_percent = rig_.backend.wrong_layer_percent = 20;
    if (windowed) conversations_ = {counting(700), counting(700, 1), counting(700, 2)};
  }

  void run() {
    while (requests_.size() < 30) {
      const RequestId id = submit();
      for (std::size_t steps = below(30); steps > 0; --steps) step();
      if (below(5) == 0) rig_.engine.cancel(id - below(4));
    }
    while (rig_.engine.busy()) step();
    EXPECT_EQ(rig_.engine.counters().pages_in_use, 0U);
    EXPECT_EQ(rig_.engine.counters().window_pages_in_use, 0U);
    for (const auto& [id, request] : requests_) check(request, rig_.transcript[id]);
  }

  [[nodiscard]] const Rig& rig() const { return rig_; }

 private:
  static constexpr std::array<std::size_t, 7> kWindows{1, 16, 63, 64, 65, 128, 150};

  std::size_t below(std::size_t limit) { return random_() % limit; }

  Capacity random_capacity() {
    const std::size_t rows = 1 + below(1 + below(200));
    const Capacity capacity{.sequences = 1 + below(8),
                            .context = 256 * scale_,
                            .pages = (4 * scale_) + below(1 + below(24)),
                            .rows = rows,
                            .outputs = 1 + below(std::min<std::size_t>(rows, 8)),
                            .snapshots = below(8)};
    return speculates_ ? with_drafts(capacity, 1 + below(kMaxDrafts)) : capacity;
  }

  Capacity with_random_window(Capacity capacity) {
    capacity.window = kWindows[below(kWindows.size())];
    capacity.window_pages = least_window_pages(capacity) + below(1 + below(6));
    return capacity;
  }

  /// An erratic clock makes the engine keep changing its mind.
  Speculation random_speculation() {
    if (!speculates_) return {};
    return {
        .lookup = below(2) == 0, .adaptive = below(2) == 0, .clock = [this, now = 0.0]() mutable {
          return now += static_cast<double>(1 + below(3));
        }};
  }

  RequestId submit() {
    Tokens prompt = conversations_[below(conversations_.size())];
    prompt.resize(std::min(prompt.size(), below(230 * scale_)));
    if (prompt.empty() || below(4) != 0) {
      prompt = joined(prompt, counting(1 + below(26 * scale_), static_cast<TokenId>(below(2))));
    }
    if (below(40) == 0) prompt[below(prompt.size())] = ScriptedBackend::kPoison;
    Request request{.prompt = prompt,
                    .max_tokens = 1 + below(120 * scale_),
                    .sampling = {.repeat_penalty = below(4) == 0 ? 2.0F : 1.0F, .seed = below(3)},
                    .end_tokens = counting(8),
                    .boundaries = {below(80 * scale_), below(256 * scale_)}};
    request.markers = {counting(20, 8), request.boundaries.front()};
    request.sampling.logprobs = below(3) == 0;
    if (speculates_) request.sampling.top_k = static_cast<std::int32_t>(below(3));
    if (below(8) == 0) request.logit_bias = {{expected(request, 1).front(), -1}};
    conversations_[below(conversations_.size())] = joined(prompt, expected(request, 20));
    Request copy = request;  // whose constraint is left fresh for the solo run
    if (below(10) == 0) {
      const std::size_t free = below(60);
      request.constraint = counting_in_fives(free);
      copy.constraint = counting_in_fives(free);
    }
    return requests_.emplace(rig_.engine.submit(request), copy).first->first;
  }

  void step() {
    rig_.transcript.step();
    const Counters now = rig_.engine.counters();
    ASSERT_EQ(now.pages_free + now.pages_cached + now.pages_in_use, capacity_.pages);
    ASSERT_EQ(now.window_pages_free + now.window_pages_cached + now.window_pages_in_use,
              capacity_.window_pages);
  }

  static void check(const Request& request, const Reply& reply) {
    ASSERT_TRUE(reply.finish);
    if (std::ranges::count(request.prompt, ScriptedBackend::kPoison) > 0) {
      EXPECT_TRUE(reply.tokens.empty());
      return;
    }
    ASSERT_EQ(reply.error, "");
    ASSERT_EQ(reply.tokens, expected(request, reply.tokens.size()));
    EXPECT_EQ(reply.finish == Finish::kEndToken,
              std::ranges::any_of(reply.tokens, [](TokenId token) { return token < 8; }));
    EXPECT_TRUE(reply.finish != Finish::kLength || reply.tokens.size() == request.max_tokens);
    ASSERT_EQ(reply.logprobs.size(), request.sampling.logprobs ? reply.tokens.size() : 0);
    for (std::size_t i = 0; i < reply.logprobs.size(); ++i) {
      ASSERT_EQ(reply.logprobs[i].top[0].token, reply.tokens[i]);
    }
  }

  std::mt19937 random_;
  bool speculates_;
  std::size_t scale_;
  Capacity capacity_;
  Rig rig_;
  std::array<Tokens, 3> conversations_;
  std::map<RequestId, Request> requests_;
};

TEST(Stress, EveryRequestInACrowdGetsItsSoloAnswerAndNoPageLeaks) {
  for (const bool recurrent : {false, true}) {
    std::uint64_t preemptions = 0;
    std::uint64_t reused = 0;
    std::size_t copies = 0;
    for (std::uint32_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
      SCOPED_TRACE(fmt::format("seed {}, recurrent {}", seed, recurrent));
      Crowd crowd(seed, recurrent);
      crowd.run();
      preemptions += crowd.rig().engine.counters().preemptions;
      reused += crowd.rig().engine.counters().reused_tokens;
      copies += crowd.rig().backend.counts().page_copies;
    }
    EXPECT_GT(preemptions, 20U);
    EXPECT_GT(reused, 5000U);
    EXPECT_GT(copies, 50U);
  }
}

TEST(Stress, DraftsChangeNoAnswerInACrowd) {
  for (const Drafts drafts : kEverySource) {
    for (const bool recurrent : {false, true}) {
      Counters sum;
      for (std::uint32_t seed = 0; seed < 25 && !HasFailure(); ++seed) {
        SCOPED_TRACE(fmt::format("source {}, seed {}, recurrent {}", static_cast<int>(drafts), seed,
                                 recurrent));
        Crowd crowd(seed, recurrent, drafts);
        crowd.run();
        const Counters counters = crowd.rig().engine.counters();
        sum.preemptions += counters.preemptions;
        sum.drafted_tokens += counters.drafted_tokens;
        sum.accepted_tokens += counters.accepted_tokens;
      }
      EXPECT_GT(sum.preemptions, 5U);
      EXPECT_GT(sum.accepted_tokens, 2000U);
      EXPECT_GT(sum.drafted_tokens - sum.accepted_tokens, 2000U);
    }
  }
}

TEST(Stress, SlidingWindowsChangeNoAnswerInACrowd) {
  for (const Drafts drafts : {Drafts::kNone, Drafts::kLookup, Drafts::kModel, Drafts::kLayer}) {
    Counters sum;
    std::size_t copies = 0;
    for (std::uint32_t seed = 0; seed < 20 && !HasFailure(); ++seed) {
      SCOPED_TRACE(fmt::format("source {}, seed {}", static_cast<int>(drafts), seed));
      Crowd crowd(seed, seed % 4 == 3, drafts, true);
      ASSERT_NO_THROW(crowd.run());
      const Counters counters = crowd.rig().engine.counters();
      sum.preemptions += counters.preemptions;
      sum.reused_tokens += counters.reused_tokens;
      sum.accepted_tokens += counters.accepted_tokens;
      copies += crowd.rig().backend.counts().window_page_copies;
    }
    EXPECT_GT(sum.preemptions, 5U);
    EXPECT_GT(sum.reused_tokens, 20'000U);
    EXPECT_EQ(sum.accepted_tokens > 2000, drafts != Drafts::kNone);
    EXPECT_GT(copies, 100U);
  }
}

/// Gathers the events of one submission, for another thread to wait on.
class EventQueue {
 public:
  EngineThread::Sink sink() {
    return [this](std::size_t choice, const Event& event) {
      const std::scoped_lock lock(mutex_);
      replies_[choice].add(event);
      changed_.notify_all();
    };
  }

  Reply wait(std::size_t choice = 0) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return replies_[choice].finish.has_value(); });
    return replies_[choice];
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::size_t, Reply> replies_;
};

class Threads : public testing::Test {
 protected:
  void start(std::size_t max_waiting) {
    const auto on_stop = [this](const std::optional<std::string>& error) {
      stopped_.set_value(error);
    };
    front_.emplace(std::move(rig_.engine), EngineThread::Options{max_waiting, on_stop});
  }

  /// Makes the first batch wait for `gate_`, and then calls `after` for each.
  void stall_device(const std::function<void()>& after = [] {}) {
    rig_.backend.on_collect = [this, after] {
      gate_.acquire();
      gate_.release();
      after();
    };
  }

  const Request request_{.prompt = counting(20), .max_tokens = 30};
  Rig rig_{small(2, 256)};
  std::binary_semaphore gate_{0};
  std::promise<std::optional<std::string>> stopped_;
  std::array<EventQueue, 2> mail_;
  std::optional<EngineThread> front_;
};

TEST_F(Threads, ManyClientsSubmitAndCancelAtOnce) {
  start(100);
  const auto client = [&](std::uint64_t seed) {
    for (std::size_t round = 0; round < 50; ++round) {
      const Request request{
          .prompt = counting(1 + (3 * round)), .max_tokens = 20, .sampling = {.seed = seed}};
      EventQueue mail;
      const RequestId first = front_->submit({request, request}, mail.sink());
      if (round % 3 == 0) front_->cancel(first + 1);
      EXPECT_EQ(mail.wait(0).tokens, expected(request, 20));
      const Tokens second = mail.wait(1).tokens;
      EXPECT_EQ(second, expected(request, round % 3 == 0 ? second.size() : 20));
    }
  };
  std::vector<std::jthread> clients(4);
  for (std::size_t seed = 0; seed < clients.size(); ++seed) {
    clients[seed] = std::jthread(client, seed);
  }
  clients.clear();
  const Counters counters = front_->counters();
  EXPECT_EQ(counters.running + counters.waiting + counters.pages_in_use, 0U);
}

TEST_F(Threads, TheQueueIsBoundedAndADrainFinishesWhatItHolds) {
  stall_device();
  start(1);
  const auto submit = [&](std::size_t choices, EventQueue& mail) {
    return front_->submit(std::vector(choices, request_), mail.sink());
  };
  EXPECT_ERROR(submit(4, mail_[0]), "1 to 3 choices");
  EXPECT_ERROR(front_->submit({request_, {}}, mail_[0].sink()), "empty");
  submit(2, mail_[0]);
  EXPECT_THROW(submit(2, mail_[1]), QueueFull);
  submit(1, mail_[1]);
  EXPECT_THROW(submit(1, mail_[1]), QueueFull);
  EXPECT_EQ(front_->counters().waiting + front_->counters().running, 3U);
  front_->drain();
  EXPECT_THROW(submit(1, mail_[1]), EngineStopped);
  gate_.release();
  EXPECT_EQ(stopped_.get_future().get(), std::nullopt);
  EXPECT_EQ(mail_[0].wait(1).tokens, expected(request_, 30));
  EXPECT_EQ(mail_[1].wait().tokens, expected(request_, 30));
}

TEST_F(Threads, ADeviceErrorFailsEveryRequestAndIsReported) {
  stall_device([] { fail("the GPU fell off the bus"); });
  start(8);
  front_->submit(std::vector(3, request_), mail_[0].sink());
  front_->submit({request_}, mail_[1].sink());
  gate_.release();
  EXPECT_EQ(stopped_.get_future().get(), "the GPU fell off the bus");
  for (const Reply& reply : {mail_[0].wait(0), mail_[0].wait(2), mail_[1].wait()}) {
    EXPECT_EQ(reply.finish, Finish::kFatal);
    EXPECT_EQ(reply.error, front_->fatal_error());
  }
  EXPECT_THROW(front_->submit({request_}, mail_[1].sink()), EngineStopped);
}

TEST_F(Threads, ASinkThatThrowsCancelsItsOwnRequestBeforeTheNextToken) {
  start(8);
  front_->submit({request_}, [sink = mail_[0].sink()](std::size_t choice, const Event& event) {
    sink(choice, event);
    throw std::runtime_error("the client has gone");
  });
  front_->submit({request_}, mail_[1].sink());
  EXPECT_EQ(mail_[0].wait().finish, Finish::kCancelled);
  EXPECT_EQ(mail_[0].wait().tokens.size(), 1U);
  EXPECT_EQ(mail_[1].wait().tokens, expected(request_, 30));
}

TEST_F(Threads, DestructionCancelsWhatIsUnfinished) {
  // Each batch waits until submit is refused, which shows that the destructor has begun.
  std::atomic<EngineThread*> front = nullptr;
  rig_.backend.on_collect = [&] {
    for (;; std::this_thread::yield()) {
      try {
        front.load()->submit({request_, request_}, {});
      } catch (const EngineStopped&) {
        return;
      } catch (const QueueFull&) {
        continue;
      }
    }
  };
  start(0);
  front = &*front_;
  front_->submit({request_}, mail_[0].sink());
  front_.reset();
  EXPECT_EQ(mail_[0].wait().finish, Finish::kCancelled);
}

}  // namespace
}  // namespace thinbit::test
