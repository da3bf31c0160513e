#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/os/processors.h"
#include "base/portable.h"
#include "base/spin.h"

namespace thinbit {
namespace {

/// Returns the value that replaced `old`. A token's rounds are microseconds apart, less than a
/// wake-up takes, so it polls first; then it offers its processor to others, and then it sleeps.
template <class T>
T await_change(const std::atomic<T>& value, T old) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds kPolling{50};
  constexpr std::chrono::microseconds kYielding{1000};
  constexpr int kPollsPerReading = 32;
  const Clock::time_point start = Clock::now();
  for (Clock::duration waited{}; waited < kYielding; waited = Clock::now() - start) {
    for (int poll = 0; poll < kPollsPerReading; ++poll) {
      if (const T now = value.load(); now != old) return now;
      relax();
    }
    if (waited > kPolling) std::this_thread::yield();
  }
  value.wait(old);
  return value.load();
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  const int team = threads > 0 ? threads : available_threads();
  try {
    for (int thread = 1; thread < team; ++thread) {
      workers_.emplace_back(&ThreadPool::serve, this, thread);
    }
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}", team, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++round_;
  round_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::for_each(std::size_t count, const Task& task) {
  task_ = &task;
  count_ = count;
  unfinished_ = count;
  unclaimed_ = static_cast<std::ptrdiff_t>(count);
  if (count > 1) {
    ++round_;
    round_.notify_all();
  }
  drain(0);
  for (std::size_t left = unfinished_; left != 0;) left = await_change(unfinished_, left);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::for_each_range(std::size_t count, std::size_t size, const RangeTask& task) {
  for_each(ceil_div(count, size), [&](std::size_t index, int /*thread*/) {
    task(index * size, std::min(count, (index + 1) * size));
  });
}

void ThreadPool::serve(int thread) {
  for (std::uint32_t round = 0;;) {
    round = await_change(round_, round);
    if (stopping_) return;
    drain(thread);
  }
}

void ThreadPool::drain(int thread) {
  std::size_t finished = 0;
  for (std::ptrdiff_t left = unclaimed_--; left > 0; left = unclaimed_--) {
    ++finished;
    try {
      (*task_)(count_ - static_cast<std::size_t>(left), thread);
    } catch (...) {
      const std::scoped_lock lock(failure_mutex_);
      if (!failure_) failure_ = std::current_exception();
      finished += static_cast<std::size_t>(std::max<std::ptrdiff_t>(unclaimed_.exchange(0), 0));
    }
  }
  if (finished > 0 && unfinished_.fetch_sub(finished) == finished) unfinished_.notify_one();
}

}  // namespace thinbit
