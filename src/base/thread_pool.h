#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace thinbit {

/// A fixed team of threads, of which the caller is one. A round waits for its tasks and not for the
/// threads, so one that is asleep or has lost its processor holds nothing up. Idle threads sleep.
class ThreadPool {
 public:
  /// `thread` is below size(), and no two running tasks share one.
  using Task = std::function<void(std::size_t index, int thread)>;
  using RangeTask = std::function<void(std::size_t first, std::size_t end)>;

  /// Zero means available_threads().
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  [[nodiscard]] int size() const { return static_cast<int>(workers_.size()) + 1; }

  /// Runs `task` for every index below `count`, and rethrows the first exception. Not re-entrant.
  void for_each(std::size_t count, const Task& task);
  /// The same, with a task for each `size` neighbouring indices, or for those that are left.
  void for_each_range(std::size_t count, std::size_t size, const RangeTask& task);

 private:
  void serve(int thread);
  void drain(int thread);
  void stop();

  static constexpr std::size_t kCacheLine = 64;

  std::vector<std::thread> workers_;
  alignas(kCacheLine) std::atomic<std::uint32_t> round_{0};
  std::atomic<bool> stopping_{false};
  // Whoever lowers `unclaimed_` from above zero has a task, and may read the fields after it.
  alignas(kCacheLine) std::atomic<std::ptrdiff_t> unclaimed_{0};
  const Task* task_ = nullptr;
  std::size_t count_ = 0;
  alignas(kCacheLine) std::atomic<std::size_t> unfinished_{0};
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
};

}  // namespace thinbit
