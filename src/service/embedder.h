#pragma once

#include <condition_variable>
#include <cstddef>
#include <functional>
#include <future>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "model/embedding_model.h"
#include "service/embedder_plan.h"
#include "tokenizer/tokenizer.h"

namespace thinbit {

struct EmbedderOptions : PoolingChoices {
  /// The most tokens of an input, within what the model allows.
  std::optional<std::size_t> context;
  BackendOptions backend;
  std::optional<std::size_t> max_vram;
  /// Takes a line for the user about each thing that is not as was hoped.
  cuda::Notice notice = [](std::string_view) {};
};

/// One text, or one pair of a query and a document.
struct EmbeddingInput {
  std::vector<TokenId> tokens;
  std::size_t first_text = SIZE_MAX;  ///< the tokens before the second text of a pair
};

struct EmbeddingRequest {
  std::vector<EmbeddingInput> inputs;
  std::optional<std::size_t> dimensions;  ///< from 1 to the model's; cut before normalising
  std::optional<bool> normalizes;         ///< in place of the model's setting
  std::stop_token stop;                   ///< once requested, the request is dropped unanswered
};

/// An embedding model or a reranker, with a thread of its own. Any threads may use it at once.
/// Their inputs share batches without padding, and take turns.
class Embedder {
 public:
  /// A decoder's default, since a batch holds each input whole.
  static constexpr std::size_t kMostDefaultContext = 8192;

  /// The vectors or scores of all inputs in turn. Getting them fails if computing them did.
  using Result = std::future<std::vector<float>>;

  /// Takes the CPU, and gives notice, if the model does not fit the device's card.
  Embedder(EmbeddingModel model, Tokenizer tokenizer, const Device& device,
           const EmbedderOptions& options);

  /// Whether the memory that is free now holds the model, on the device's card or else in RAM.
  [[nodiscard]] static bool fits(const EmbeddingModel& model, const Device& device,
                                 const EmbedderOptions& options);

  /// Where it runs, for people.
  [[nodiscard]] const std::string& device() const { return device_; }
  [[nodiscard]] std::size_t gpu_bytes() const { return gpu_bytes_; }
  [[nodiscard]] const EmbeddingModel& model() const { return model_; }
  [[nodiscard]] const Tokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] std::size_t context() const { return context_; }
  /// Values in each vector; 1 for a reranker.
  [[nodiscard]] std::size_t dimensions() const {
    return model_.model.buffer_sizes[model_.model.logits];
  }

  // These fail if the input is too long, or of the wrong kind for the model.
  [[nodiscard]] EmbeddingInput read_text(std::string_view text,
                                         const std::stop_token& stop = {}) const;
  [[nodiscard]] EmbeddingInput read_tokens(std::vector<TokenId> tokens) const;
  [[nodiscard]] EmbeddingInput read_query(std::string_view query,
                                          const std::stop_token& stop = {}) const;
  [[nodiscard]] EmbeddingInput read_pair(EmbeddingInput query, std::string_view document,
                                         const std::stop_token& stop = {}) const;

  /// Queues a request of at least one input. `done` runs on the embedder's thread, and must not
  /// throw.
  void submit(EmbeddingRequest request, std::function<void(Result)> done);
  /// Submits a request, and waits.
  [[nodiscard]] std::vector<float> compute(EmbeddingRequest request);

 private:
  struct Job {
    EmbeddingRequest request;
    std::function<void(Result)> done;
    std::size_t taken = 0;  ///< inputs that are in a batch, or have been
    std::vector<float> values;
  };
  struct Slot {
    Job* job;
    const EmbeddingInput* input;
  };

  [[nodiscard]] std::vector<TokenId> encode(std::string_view text, bool is_first,
                                            const std::stop_token& stop) const;
  void check_length(std::size_t tokens) const;
  void serve(const std::stop_token& stop);
  [[nodiscard]] std::vector<Slot> fill_batch(std::list<Job>& jobs) const;
  void run_batch(std::span<const Slot> batch);
  void write_tokens(std::span<const Slot> batch) const;

  EmbeddingModel model_;
  Tokenizer tokenizer_;
  std::size_t context_;
  EmbedderBatches batches_;
  std::optional<EncoderRunner> runner_;
  std::string device_;
  std::size_t gpu_bytes_ = 0;
  std::vector<float> vectors_;  // of the latest batch
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::list<Job> arrivals_;
  std::jthread thread_;
};

}  // namespace thinbit
