#include "cuda/run_table.h"

#include <algorithm>

namespace thinbit::cuda {

RunTable::RunTable(Gpu& gpu, const Model& model, const Capacity& capacity) : stream_(gpu.stream) {
  const auto reads_runs = [](const Step& step) {
    return std::holds_alternative<FullAttention>(step) || std::holds_alternative<Pool>(step);
  };
  if (std::ranges::none_of(model.body, reads_runs)) return;
  device_runs_ = gpu.device.take<RowRun>(capacity.rows, "the batch");
  device_rows_ = gpu.device.take<std::int32_t>(capacity.rows, "the batch");
}

void RunTable::send(std::span<const Row> rows) {
  if (!is_used()) return;
  runs_.clear();
  run_of_row_.clear();
  for_each_sequence_run(rows, [&](std::size_t first, std::size_t size) {
    run_of_row_.resize(first + size, count());
    runs_.push_back({static_cast<int>(first), static_cast<int>(size)});
  });
  stream_.upload(device_runs_.get(), runs_);
  stream_.upload(device_rows_.get(), run_of_row_);
}

}  // namespace thinbit::cuda
