#include "base/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace thinbit {
namespace {

/// Returns the value that replaced `old`. A token's rounds are microseconds apart, less than a
/// wake-up takes, so it polls briefly before it sleeps.
std::uint32_t await_change(const std::atomic<std::uint32_t>& value, std::uint32_t old) {
  constexpr int kPolls = 1 << 16;
  for (int poll = 0; poll < kPolls && value.load(std::memory_order_relaxed) == old; ++poll) {
  }
  value.wait(old);
  return value.load();
}

}  // namespace

int available_threads() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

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
  task_ = nullptr;
  ++round_;
  round_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::for_each(std::size_t count, const Task& task) {
  task_ = &task;
  count_ = count;
  next_ = 0;
  if (count > 1) {
    busy_ = static_cast<std::uint32_t>(workers_.size());
    ++round_;
    round_.notify_all();
  }
  drain(0);
  for (std::uint32_t busy = busy_; busy != 0;) busy = await_change(busy_, busy);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::serve(int thread) {
  for (std::uint32_t round = 0;;) {
    round = await_change(round_, round);
    if (task_ == nullptr) return;
    drain(thread);
    if (--busy_ == 0) busy_.notify_one();
  }
}

void ThreadPool::drain(int thread) {
  try {
    for (std::size_t index = next_++; index < count_; index = next_++) (*task_)(index, thread);
  } catch (...) {
    const std::scoped_lock lock(failure_mutex_);
    if (!failure_) failure_ = std::current_exception();
    next_ = count_;
  }
}

}  // namespace thinbit
