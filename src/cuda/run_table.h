#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "cuda/device/batch_runs.h"
#include "cuda/runtime/gpu.h"

namespace thinbit::cuda {

/// Keeps the BatchRuns of the latest batch on the device. It does nothing for a model that has no
/// step to read them.
class RunTable {
 public:
  RunTable(Gpu& gpu, const Model& model, const Capacity& capacity);

  [[nodiscard]] bool is_used() const { return device_runs_ != nullptr; }
  void send(std::span<const Row> rows);

  [[nodiscard]] BatchRuns on_device() const { return {device_runs_.get(), device_rows_.get()}; }
  [[nodiscard]] int count() const { return static_cast<int>(runs_.size()); }

 private:
  Stream& stream_;
  std::vector<RowRun> runs_;
  std::vector<std::int32_t> run_of_row_;
  Buffer<RowRun> device_runs_;
  Buffer<std::int32_t> device_rows_;
};

}  // namespace thinbit::cuda
