#pragma once

#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <optional>
#include <vector>

#include "engine/engine.h"

namespace thinbit::test {

struct Reply {
  std::vector<TokenId> tokens;
  std::optional<Finish> finish;
  std::size_t reused = 0;
};

/// Steps an engine and sorts its events by request.
class Transcript {
 public:
  explicit Transcript(Engine& engine) : engine_(&engine) {}

  void step() {
    for (const Event& event : engine_->step()) {
      Reply& reply = replies_[event.request];
      EXPECT_FALSE(reply.finish) << "an event came after the finish";
      if (event.token) reply.tokens.push_back(*event.token);
      reply.finish = event.finish;
      reply.reused = event.reused;
    }
  }

  void drain() {
    while (engine_->busy()) step();
  }

  /// Returns as soon as the request ends, so a batch may still be in flight.
  Reply complete(const Request& request) {
    const RequestId id = engine_->submit(request);
    while (!replies_[id].finish && engine_->busy()) step();
    return replies_[id];
  }

  const Reply& operator[](RequestId id) { return replies_[id]; }

 private:
  Engine* engine_;
  std::map<RequestId, Reply> replies_;
};

inline std::vector<TokenId> counting(std::size_t count, TokenId first = 0) {
  std::vector<TokenId> tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

inline std::vector<TokenId> joined(std::vector<TokenId> first, const std::vector<TokenId>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace thinbit::test
