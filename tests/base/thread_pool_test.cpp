#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <latch>
#include <stdexcept>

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

TEST(ThreadPool, ZeroThreadsMeansEveryAvailableProcessor) {
  EXPECT_GE(available_threads(), 1);
  EXPECT_EQ(ThreadPool(0).size(), available_threads());
}

}  // namespace
}  // namespace thinbit
