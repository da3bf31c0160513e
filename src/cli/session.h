#pragma once

#include <cstddef>
#include <future>
#include <memory>

#include "cli/device_flags.h"
#include "cli/model_source.h"
#include "engine/device.h"
#include "engine/engine.h"
#include "engine/stopwatch.h"

namespace thinbit::cli {

/// What a command needs of a back end.
struct Needs {
  /// Positions in one sequence. If `open_ended`, those of the prompt, to which room is added for
  /// replies of unknown length: on a GPU all that memory allows, but never past the trained
  /// context.
  std::size_t context = 0;
  bool open_ended = false;
  std::size_t sequences = 1;
  std::size_t pages = kUnlimited;  ///< if the sequences never all fill their contexts
  std::size_t outputs = 1;         ///< rows of one batch whose logits are of use
  std::size_t snapshots = 0;       ///< of a recurrent state, for the prefix cache
  bool shared = false;             ///< if memory is short, pages give way before the context does
};

/// A model on its way to a device. Opening and loading are separate so that a command can read the
/// tokenizer, and so learn how much context it needs, while the driver starts.
class Session {
 public:
  Session(const ModelSource& source, const SessionFlags& flags);

  [[nodiscard]] const ModelFile& file() const { return file_; }
  [[nodiscard]] const ModelSummary& summary() const { return summary_; }
  /// After load(), it has no steps.
  [[nodiscard]] const Model& model() const { return model_; }
  /// The mean of what has to be read for each of `count` tokens decoded from `position` on, when
  /// so many `streams` share each reading of the weights.
  [[nodiscard]] double bytes_per_token(std::size_t position, std::size_t count,
                                       std::size_t streams = 1) const;

  /// Roughly what the GPU has left beside the weights; nothing if the CPU is used. Before load().
  [[nodiscard]] std::optional<std::size_t> spare_gpu_bytes() const;

  /// Plans the memory, puts the weights on the device, and reports on it.
  void load(const Needs& needs);

  // These need load().
  [[nodiscard]] Backend& backend() const { return *backend_; }
  [[nodiscard]] const Capacity& capacity() const { return capacity_; }
  [[nodiscard]] Engine make_engine() const {
    return {*backend_, capacity_, model_.vocabulary, state_bytes_};
  }
  [[nodiscard]] double load_seconds() const { return load_seconds_; }

 private:
  [[nodiscard]] Capacity plan(const Needs& needs, const Device& device) const;
  void report() const;

  SessionFlags flags_;
  BackendOptions options_;
  std::shared_future<Device> device_;
  LocalModel local_;
  Stopwatch since_located_;  // a download is no part of the load time
  ModelFile file_;
  ModelSummary summary_;
  Model model_;
  std::size_t weight_bytes_;
  std::size_t kv_bytes_;
  std::size_t state_bytes_;
  Capacity capacity_;
  std::unique_ptr<Backend> backend_;
  double load_seconds_ = 0;
};

}  // namespace thinbit::cli
