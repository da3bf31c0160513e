#include <bit>
#include <deque>

#include "engine/scripted_rig.h"

namespace thinbit::test {
namespace {

constexpr std::size_t kTokens = 600;

double in_tiles(std::size_t rows) { return 8 + static_cast<double>(std::bit_ceil(rows)); }
double by_rows(std::size_t rows) { return 8 + static_cast<double>(rows); }

/// Streams on a device whose batches take cost(rows) of a simulated clock.
class TimedStreams {
 public:
  TimedStreams(const Capacity& capacity, std::function<double(std::size_t)> cost,
               Drafts drafts = Drafts::kNone, bool recurrent = false)
      : rig(capacity, true, recurrent, drafts, {.clock = [this] { return now_; }}, 0,
            StreamTurns(capacity.outputs, [this] { return now_; })) {
    rig.backend.on_submit = [this, cost = std::move(cost)](std::size_t rows) {
      ends_.push_back(std::max(now_, ends_.empty() ? 0 : ends_.back()) + cost(rows));
    };
    rig.backend.on_collect = [this] {
      now_ = ends_.front();
      ends_.pop_front();
    };
  }

  /// Submits a request, and notes the reply that it should get.
  void add(bool constrained = false) {
    Request request{.prompt = {static_cast<TokenId>(wanted.size())}, .max_tokens = kTokens};
    if (constrained) request.constraint = counting_in_fives();
    const std::vector<TokenId> reply = expected(request, kTokens);
    if (constrained) request.constraint = counting_in_fives();
    wanted[rig.engine.submit(request)] = reply;
  }

  /// Checks every reply, and returns their tokens for each unit of time.
  double finish() {
    rig.transcript.drain();
    for (const auto& [id, reply] : wanted) EXPECT_EQ(rig.transcript[id].tokens, reply);
    return static_cast<double>(wanted.size() * kTokens) / now_;
  }

  ScriptedRig rig;
  std::map<RequestId, std::vector<TokenId>> wanted;

 private:
  double now_ = 0;
  std::deque<double> ends_;
};

Capacity room_for(std::size_t streams) { return full_capacity(streams, kTokens + 1); }

double speed(std::size_t streams, std::function<double(std::size_t)> cost) {
  TimedStreams device(room_for(streams), std::move(cost));
  for (std::size_t index = 0; index < streams; ++index) device.add();
  return device.finish();
}

TEST(StreamTurns, TheTotalDoesNotFallWhereAStreamBeginsANewTile) {
  for (const std::size_t whole : {4, 8, 16, 32}) {
    for (std::size_t streams = whole + 1; 2 * streams < 3 * whole; streams += 3)
      EXPECT_GT(speed(streams, in_tiles), 0.98 * static_cast<double>(whole) / in_tiles(whole))
          << streams;
  }
}

TEST(StreamTurns, CostLittleWhereFullStepsAreFaster) {
  for (const std::size_t streams : {5, 11, 17, 23})
    EXPECT_GT(speed(streams, by_rows), 0.99 * static_cast<double>(streams) / by_rows(streams))
        << streams;
}

TEST(StreamTurns, AllStreamsKeepPace) {
  TimedStreams device(room_for(19), in_tiles);
  for (int index = 0; index < 19; ++index) device.add();
  for (int step = 0; step < 500; ++step) device.rig.transcript.step();
  const std::size_t first = device.rig.transcript[1].tokens.size();
  EXPECT_LT(first, 450);
  for (const auto& [id, reply] : device.wanted)
    EXPECT_NEAR(device.rig.transcript[id].tokens.size(), first, 1) << id;
}

TEST(StreamTurns, NoStreamStarvesWhileConstrainedOnesComeAndGo) {
  TimedStreams device(room_for(21), in_tiles);
  // 5 and 20 of them are ready by turns.
  for (int index = 0; index < 21; ++index) device.add(/*constrained=*/index < 2 || index >= 5);
  for (int step = 0; step < 200; ++step) device.rig.transcript.step();
  for (const auto& [id, reply] : device.wanted)
    EXPECT_GT(device.rig.transcript[id].tokens.size(), 60) << id;
}

TEST(StreamTurns, ChangeNoReplyAmongMasksDraftsAndPreemption) {
  for (const Drafts drafts : {Drafts::kNone, Drafts::kLookup, Drafts::kModel, Drafts::kLayer}) {
    for (const bool recurrent : {false, true}) {
      Capacity capacity = with_drafts(room_for(10), 2);
      capacity.pages = capacity.pages * 3 / 4;
      TimedStreams device(capacity, in_tiles, drafts, recurrent);
      for (int index = 0; index < 14; ++index) device.add(/*constrained=*/index % 4 == 0);
      device.finish();
    }
  }
}

}  // namespace
}  // namespace thinbit::test
