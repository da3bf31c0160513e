#pragma once

#include <cstddef>
#include <future>
#include <memory>

#include "cli/flags.h"
#include "cli/model_source.h"
#include "engine/device.h"
#include "engine/engine.h"
#include "engine/stopwatch.h"

namespace thinbit::cli {

/// The flags that say where and how to compute.
struct DeviceFlags {
  DeviceWish wish;
  int threads = 0;
  bool no_graphs = false;

  void declare(Flags& flags);
  /// With what THINBIT_KERNELS asks for.
  [[nodiscard]] BackendOptions backend_options() const;
};

/// A model on its way to a device. Opening and loading are separate so that a command can read the
/// tokenizer, and so learn how much context it needs, while the driver starts.
class Session {
 public:
  Session(const ModelSource& source, const DeviceFlags& device);

  [[nodiscard]] const ModelFile& file() const { return file_; }
  [[nodiscard]] const ModelSummary& summary() const { return summary_; }
  /// After load(), it has no steps.
  [[nodiscard]] const Model& model() const { return model_; }
  /// The mean of what has to be read for each of `count` tokens decoded from `position` on.
  [[nodiscard]] double bytes_per_token(std::size_t position, std::size_t count) const;

  /// Puts the weights on the device, with one sequence of `context` positions, and reports on it.
  void load(std::size_t context);

  // These need load().
  [[nodiscard]] Backend& backend() const { return *backend_; }
  [[nodiscard]] const Capacity& capacity() const { return capacity_; }
  [[nodiscard]] Engine make_engine() const { return {*backend_, capacity_, model_.vocabulary}; }
  [[nodiscard]] double load_seconds() const { return load_seconds_; }

 private:
  BackendOptions options_;
  std::future<Device> device_;
  LocalModel local_;
  Stopwatch since_located_;  // a download is no part of the load time
  ModelFile file_;
  ModelSummary summary_;
  Model model_;
  std::size_t weight_bytes_;
  std::size_t kv_bytes_;
  Capacity capacity_;
  std::unique_ptr<Backend> backend_;
  double load_seconds_ = 0;
};

}  // namespace thinbit::cli
