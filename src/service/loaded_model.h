#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backend/offload_request.h"
#include "base/stopwatch.h"
#include "engine/engine.h"
#include "model/model_file.h"
#include "service/device.h"
#include "service/draft_model.h"
#include "service/image_encoder.h"
#include "service/request_builder.h"

namespace thinbit {

inline constexpr std::int64_t kMaxThreads = 1024;
inline constexpr std::int64_t kMaxBatchSize = 16'384;
inline constexpr std::int64_t kMaxSequences = 1024;

/// Where drafts are to come from; by default, nowhere.
struct DraftSources {
  enum class Use : std::uint8_t {
    kNever,
    kAlways,
    /// The draft layer, if the file has one and there is no draft model. The look-up beside either
    /// of those, and alone wherever its drafts cannot change a reply.
    kAuto,
  };

  Use lookup = Use::kNever;
  Use layer = Use::kNever;
  /// Empty for no draft model, as it must be if `layer` is kAlways.
  std::function<LocalModel()> locate_model;
  /// Drafts of one sequence in one batch. If unset, as many as cannot change a reply.
  std::optional<std::size_t> most_drafts;
  bool adaptive = true;  ///< whether to back off where drafts do not pay
};

/// Where a model goes, and what it may take there.
struct Placement {
  DeviceRequest device;
  BackendOptions backend;
  std::optional<std::size_t> batch_size;
  KvTypes kv_types;
  std::optional<std::size_t> max_vram;
  OffloadRequest offload;
  DraftSources drafts;
  std::optional<ImageTokens> images;  ///< unset to leave out any vision encoder
  bool encodes_on_gpu = true;         ///< whether that goes to the model's GPU, if it fits
  /// Takes a line for the user about each thing that is not as was hoped.
  std::function<void(std::string_view)> notice;
};

/// What a command needs of a back end.
struct Needs {
  /// Positions in one sequence. If `open_ended`, those of the prompt, to which room is added for
  /// replies of unknown length: on a GPU all that memory allows, but never past the trained
  /// context.
  std::size_t context = 0;
  bool open_ended = false;
  std::size_t most_context = kMaxContext;  ///< if open-ended
  std::size_t sequences = 1;
  std::size_t pages = kUnlimited;  ///< if the sequences never all fill their contexts
  std::size_t outputs = 1;         ///< rows of one batch whose logits are of use
  std::size_t snapshots = 0;       ///< recurrent states for the prefix cache
  /// Sliding windows for the prefix cache; by default, default_cached_windows.
  std::optional<std::size_t> cached_windows;
  /// The longest prompt whose pages may not evict the window that it resumes from.
  std::size_t prompt_after_window = 0;
  std::size_t drafts = 0;  ///< drafts of a sequence in a batch, even with no DraftSources
  bool shared = false;     ///< if memory is short, pages give way before the context does
};

/// The capacity for requests that come and go, and share one KV cache. What is absent is chosen to
/// suit the device.
struct ServingOptions {
  std::optional<std::size_t> cache;  ///< positions, of all requests together
  std::optional<std::size_t> sequences;
  std::optional<std::size_t> snapshots;  ///< recurrent states, or sliding windows
  // Bounds on what is chosen for those that are absent.
  std::size_t most_sequences = kUnlimited;
  std::size_t most_context = kMaxContext;  ///< on a GPU, of one request and of the cache
};

/// Holds a model for a command, the server or the library, and makes its request builder and its
/// engine. Opening and loading are separate so that a command can build its request, and so learn
/// how much context it needs, while the driver starts.
class LoadedModel {
 public:
  /// The device starts while `locate` runs, which may download.
  LoadedModel(const std::function<LocalModel()>& locate, Placement placement);

  [[nodiscard]] const ModelFile& file() const { return file_; }
  [[nodiscard]] const ModelSummary& summary() const { return summary_; }
  /// The model, which has no steps after load().
  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] bool has_experts() const { return weight_bytes_.experts > 0; }
  /// The mean of what has to be read for each of `count` tokens decoded from `position` on, when
  /// so many `streams` share each reading of the weights. How far they share experts can only be
  /// counted: `expert_bytes` is that mean, and by default all that a token takes.
  [[nodiscard]] double bytes_per_token(std::size_t position, std::size_t count,
                                       std::size_t streams = 1,
                                       std::optional<double> expert_bytes = {}) const;

  /// Reads the tokenizer and template, and puts the model's sampling defaults under `defaults`.
  [[nodiscard]] RequestBuilder make_request_builder(RequestDefaults defaults) const;

  /// The GPU's index; absent for the CPU.
  [[nodiscard]] std::optional<int> card() const { return device_.get().card; }
  /// What to pass to load() for serving.
  [[nodiscard]] Needs serving_needs(const ServingOptions& serving) const;

  /// For models that share a budget.
  void set_max_vram(std::size_t bytes) { placement_.max_vram = bytes; }
  /// Whether the memory that is free now holds all its layers, and a context that is of use.
  [[nodiscard]] bool fits_whole(const Needs& needs) const;

  /// Plans the memory, and puts the weights on the device.
  void load(const Needs& needs);

  // These need load().
  [[nodiscard]] Backend& backend() const { return *backend_; }
  [[nodiscard]] const Capacity& capacity() const { return capacity_; }
  /// Makes an engine that speculates as the Placement says.
  [[nodiscard]] Engine make_engine() const;
  [[nodiscard]] Engine make_engine(Speculation speculation) const;
  /// All the memory that the model takes on its device, a draft model and a vision encoder
  /// included.
  [[nodiscard]] std::size_t memory_bytes() const;
  /// Where its drafts come from, for people; empty if from nowhere.
  [[nodiscard]] std::string describe_drafts() const;
  /// Which weights are in host memory, for people; empty if none are.
  [[nodiscard]] const std::string& describe_offload() const { return offload_description_; }
  /// Null unless it takes images.
  [[nodiscard]] const Projector* projector() const {
    return images_ ? &images_->projector() : nullptr;
  }
  /// Where the projector runs and what it takes, for people. There must be one.
  [[nodiscard]] std::string describe_images() const;
  [[nodiscard]] double load_seconds() const { return load_seconds_; }

 private:
  [[nodiscard]] Model build_model() const;
  void open_projector();
  [[nodiscard]] bool looks_up() const;
  /// Whether `model` has a source of drafts other than the look-up that is on by default.
  [[nodiscard]] bool has_named_drafts(const Model& model) const;
  /// Roughly what the GPU has left beside the weights; nothing if the CPU is used.
  [[nodiscard]] std::optional<std::size_t> spare_gpu_bytes() const;
  struct Plan {
    Capacity capacity;
    std::vector<MovableStep> steps;
    std::vector<std::string> notices;
    bool encoder_on_gpu = false;
  };
  /// `others` is what else the card is to hold.
  [[nodiscard]] Plan plan(const Model& model, const Needs& needs, const Device& device,
                          const MemoryUse& others = {}) const;
  [[nodiscard]] bool wants_encoder_on_gpu() const;
  /// The plan with the vision encoder on the card too, or else `alone` with a notice of why not.
  [[nodiscard]] Plan add_encoder(Plan alone, const Needs& needs, const Device& device) const;
  /// Leaves out a draft layer that was not asked for, if the model fits the card only without it.
  [[nodiscard]] Plan choose_model_and_plan(const Needs& needs, const Device& device);
  void plan_and_make_backend(const Needs& needs, const Device& device);
  [[nodiscard]] std::size_t cached_windows(const Needs& needs, std::size_t rows) const;
  [[nodiscard]] std::size_t default_sequences() const;

  Placement placement_;
  std::shared_future<Device> device_;
  LocalModel local_;
  Stopwatch since_located_;  // a download is no part of the load time
  ModelFile file_;
  ModelSummary summary_;
  Model model_;
  std::optional<DraftModel> draft_model_;
  WeightBytes weight_bytes_;
  std::size_t state_bytes_;
  std::unique_ptr<ImageEncoder> images_;
  bool encoder_on_gpu_ = false;
  Capacity capacity_;
  std::unique_ptr<Backend> backend_;
  std::string offload_description_;
  double load_seconds_ = 0;
};

}  // namespace thinbit
