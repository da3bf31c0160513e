#pragma once

#include <exception>
#include <future>
#include <thread>

// Making and destroying a model change the thread's current CUDA context. So they happen on another
// thread, and the caller's stays as it was.
namespace thinbit::api {

template <class Make>
auto make_on_own_thread(const Make& make) {
  return std::async(std::launch::async, make).get();
}

template <class Model>
void delete_on_own_thread(Model* model) noexcept {
  try {
    std::thread([model] { delete model; }).join();
  } catch (const std::exception&) {
    delete model;  // no thread could be started
  }
}

}  // namespace thinbit::api
