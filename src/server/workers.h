#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace thinbit::server {

/// Threads for what would hold up every stream if the server's own thread did it.
class Workers {
 public:
  explicit Workers(int threads);

  /// Tasks start in order, and must not throw. Those not yet started at the end are dropped.
  void run(std::function<void()> task);

 private:
  void serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::jthread> threads_;
};

}  // namespace thinbit::server
