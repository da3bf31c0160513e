#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <latch>
#include <stdexcept>

#include "base/os/processors.h"

namespace thinbit {
namespace {

TEST(ThreadPool, RunsEveryIndexOnceInEveryRound) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    ASSERT_EQ(pool.size(), threads);
    for (std::size_t round = 0; round < 100; ++round) {
      std::vector<int> runs(round % 25);
      pool.for_each(runs.size(), [&](std::size_t index, int) { ++runs.at(index); });
      ASSERT_EQ(runs, std::vector(runs.size(), 1)) << threads << " threads, round " << round;
    }
  }
}

TEST(ThreadPool, RangesCoverEveryIndexOnce) {
  ThreadPool pool(3);
  for (std::size_t count = 0; count < 14; ++count) {
    std::vector<int> runs(count);
    pool.for_each_range(count, 4, [&](std::size_t first, std::size_t end) {
      EXPECT_TRUE(first % 4 == 0 && first < end && end - first <= 4);
      for (std::size_t index = first; index < end; ++index) ++runs.at(index);
    });
    EXPECT_EQ(runs, std::vector(count, 1));
  }
}

TEST(ThreadPool, TasksThatRunTogetherHaveDifferentThreadNumbers) {
  ThreadPool pool(4);
  std::latch all_started(4);
  std::vector<int> tasks_by_thread(4);
  pool.for_each(4, [&](std::size_t, int thread) {
    all_started.arrive_and_wait();
    ++tasks_by_thread.at(static_cast<std::size_t>(thread));
  });
  EXPECT_EQ(tasks_by_thread, std::vector(4, 1));
}

TEST(ThreadPool, RethrowsAWorkersExceptionAndStaysUsable) {
  ThreadPool pool(2);
  std::latch both_started(2);
  const ThreadPool::Task fail_on_worker = [&](std::size_t, int thread) {
    both_started.arrive_and_wait();
    if (thread == 1) throw std::runtime_error("from the worker");
  };
  EXPECT_THROW(pool.for_each(2, fail_on_worker), std::runtime_error);

  std::atomic<std::size_t> sum = 0;
  pool.for_each(10, [&](std::size_t index, int) { sum += index; });
  EXPECT_EQ(sum, 45U);
}

TEST(ThreadPool, AnExceptionDropsTheTasksThatHaveNotStarted) {
  ThreadPool pool(1);
  int started = 0;
  const ThreadPool::Task fail_third = [&](std::size_t, int) {
    if (++started == 3) throw std::runtime_error("the third");
  };
  EXPECT_THROW(pool.for_each(10, fail_third), std::runtime_error);
  EXPECT_EQ(started, 3);
}

TEST(ThreadPool, IdleWorkersFallAsleepAndWakeForTheNextRound) {
  const auto sleepers = [] {
    int count = 0;
    for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
      std::string status;
      std::getline(std::ifstream(thread.path() / "stat"), status);
      count += status.find(") S ") != std::string::npos ? 1 : 0;
    }
    return count;
  };
  const int others = sleepers();
  ThreadPool pool(3);
  for (int round = 0; round < 2; ++round) {
    std::latch all_started(3);
    pool.for_each(3, [&](std::size_t, int) { all_started.arrive_and_wait(); });
    bool asleep = false;
    for (int tries = 0; tries < 2000 && !asleep; ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      asleep = sleepers() >= others + 2;
    }
    ASSERT_TRUE(asleep);
  }
}

TEST(ThreadPool, ZeroThreadsMeansEveryAvailableProcessor) {
  EXPECT_GE(available_threads(), 1);
  EXPECT_EQ(ThreadPool(0).size(), available_threads());
}

}  // namespace
}  // namespace thinbit
