#include "service/embedder.h"

#include <algorithm>
#include <cmath>
#include <exception>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/os/machine.h"
#include "base/utf8.h"
#include "engine/request.h"
#include "service/gpu_budget.h"
#include "tokenizer/word_piece.h"

namespace thinbit {
namespace {

std::size_t context_of(const EmbeddingModel& model, const EmbedderOptions& options) {
  return std::min(model.most_tokens, options.context.value_or(Embedder::kMostDefaultContext));
}

std::optional<EmbedderBatches> batches_on(int card, const EmbeddingModel& model,
                                          const EmbedderOptions& options) {
  const GpuBudget budget{cuda::card_memory(card), options.max_vram};
  return gpu_batches(model.model, context_of(model, options), budget.bytes());
}

void normalize(std::span<float> values) {
  const double length =
      std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
  for (float& value : values) value = static_cast<float>(value / std::max(length, 1e-12));
}

}  // namespace

Embedder::Embedder(EmbeddingModel model, Tokenizer tokenizer, const Device& device,
                   const EmbedderOptions& options)
    : model_(std::move(model)),
      tokenizer_(std::move(tokenizer)),
      context_(context_of(model_, options)) {
  // Before the plan, since only the driver knows what the kernels take.
  Device chosen = with_kernels(device, options.backend, options.notice);
  if (!device.why_cpu.empty()) options.notice("using the CPU: " + device.why_cpu);
  const auto on_card = device.card ? batches_on(*device.card, model_, options) : std::nullopt;
  if (device.card && !on_card) {
    options.notice(fmt::format(
        "using the CPU: the GPU has no room for the model and an input of {} tokens", context_));
    chosen = {};
  }
  batches_ = on_card.value_or(cpu_batches(context_));
  runner_.emplace(model_.model, batches_.limits, chosen, options.backend);
  device_ = runner_->backend().description();
  if (on_card) gpu_bytes_ = runner_->backend().memory_use().total();
  thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
}

bool Embedder::fits(const EmbeddingModel& model, const Device& device,
                    const EmbedderOptions& options) {
  if (device.card && batches_on(*device.card, model, options)) return true;
  return available_ram("/").value_or(SIZE_MAX) >= 2 * weight_bytes(model.model).total();
}

std::vector<TokenId> Embedder::encode(std::string_view text, bool is_first,
                                      const std::stop_token& stop) const {
  std::string lowered;
  if (model_.lowers_case && !find_invalid_utf8(text)) text = lowered = to_lower_case(text);
  // A text that is somewhat too long is counted, so that the error can say by how much.
  const std::size_t most = 64 * context_;
  try {
    return tokenizer_.encode(
        text,
        {.add_bos = is_first, .limits = {.max_tokens = most, .stop = stop, .max_run = 1 << 20}});
  } catch (const TooManyTokens&) {
    fail("the input has over {} tokens, but the model takes at most {}: split it", most, context_);
  }
}

void Embedder::check_length(std::size_t tokens) const {
  if (tokens == 0) fail("the input is empty");
  if (tokens > context_)
    fail("the input has {} tokens, but the model takes at most {}: split it", tokens, context_);
}

EmbeddingInput Embedder::read_text(std::string_view text, const std::stop_token& stop) const {
  return read_tokens(encode(text, true, stop));
}

EmbeddingInput Embedder::read_tokens(std::vector<TokenId> tokens) const {
  if (model_.ranks) fail("this model is a reranker, which makes no embeddings");
  check_length(tokens.size());
  check_prompt(tokens, context_, model_.model.vocabulary);
  return {std::move(tokens)};
}

EmbeddingInput Embedder::read_query(std::string_view query, const std::stop_token& stop) const {
  if (!model_.ranks) fail("this model makes embeddings, and is no reranker");
  std::vector<TokenId> tokens = encode(query, true, stop);
  check_length(tokens.size());
  return {std::move(tokens)};
}

EmbeddingInput Embedder::read_pair(EmbeddingInput query, std::string_view document,
                                   const std::stop_token& stop) const {
  std::vector<TokenId>& tokens = query.tokens;
  query.first_text = tokens.size();
  std::ranges::copy(encode(document, false, stop), std::back_inserter(tokens));
  if (const std::optional<TokenId> closing = tokenizer_.closing_token()) tokens.push_back(*closing);
  check_length(tokens.size());
  check_prompt(tokens, context_, model_.model.vocabulary);
  return query;
}

void Embedder::submit(EmbeddingRequest request, std::function<void(Result)> done) {
  if (request.inputs.empty()) fail("there is no input");
  const std::scoped_lock lock(mutex_);
  arrivals_.push_back({std::move(request), std::move(done)});
  wake_.notify_one();
}

std::vector<float> Embedder::compute(EmbeddingRequest request) {
  const auto finished = std::make_shared<std::promise<Result>>();
  std::future<Result> result = finished->get_future();
  submit(std::move(request), [finished](Result values) { finished->set_value(std::move(values)); });
  return result.get().get();
}

void Embedder::serve(const std::stop_token& stop) {
  std::list<Job> jobs;
  while (!stop.stop_requested()) {
    {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, stop, [&] { return !jobs.empty() || !arrivals_.empty(); });
      jobs.splice(jobs.end(), arrivals_);
    }
    jobs.remove_if([](const Job& job) { return job.request.stop.stop_requested(); });
    if (jobs.empty()) continue;
    const std::vector<Slot> batch = fill_batch(jobs);
    std::exception_ptr failure;
    try {
      run_batch(batch);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    for (auto next = jobs.begin(); next != jobs.end();) {
      const auto job = next++;
      const bool has_failed = failure && std::ranges::count(batch, &*job, &Slot::job) > 0;
      if (!has_failed && job->taken < job->request.inputs.size()) continue;
      std::promise<std::vector<float>> result;
      has_failed ? result.set_exception(failure) : result.set_value(std::move(job->values));
      job->done(result.get_future());
      jobs.erase(job);
    }
  }
}

/// Takes one input from each job in turn. A job goes to the back with each, so none waits for long.
std::vector<Embedder::Slot> Embedder::fill_batch(std::list<Job>& jobs) const {
  std::vector<Slot> batch;
  std::size_t rows = 0;
  while (batch.size() < batches_.limits.sequences) {
    const auto job = std::ranges::find_if(
        jobs, [](const Job& each) { return each.taken < each.request.inputs.size(); });
    if (job == jobs.end()) break;
    const EmbeddingInput& input = job->request.inputs[job->taken];
    rows += input.tokens.size();
    if (rows > batches_.shared_rows && !batch.empty()) break;
    batch.push_back({&*job, &input});
    ++job->taken;
    jobs.splice(jobs.end(), jobs, job);
  }
  return batch;
}

void Embedder::run_batch(std::span<const Slot> batch) {
  std::vector<std::size_t> lengths;
  lengths.reserve(batch.size());
  for (const Slot& slot : batch) lengths.push_back(slot.input->tokens.size());
  write_tokens(batch);
  vectors_.clear();
  runner_->run(lengths, batch.size(), vectors_);
  if (!std::ranges::all_of(vectors_, [](float x) { return std::isfinite(x); })) {
    fail("the model computed a value that is NaN or infinite: its weights may be damaged");
  }
  for (std::size_t i = 0; i < batch.size(); ++i) {
    Job& job = *batch[i].job;
    const std::span vector = std::span(vectors_).subspan(
        i * dimensions(), job.request.dimensions.value_or(dimensions()));
    if (job.request.normalizes.value_or(model_.normalizes)) normalize(vector);
    job.values.reserve(job.request.inputs.size() * vector.size());
    job.values.insert(job.values.end(), vector.begin(), vector.end());
  }
}

void Embedder::write_tokens(std::span<const Slot> batch) const {
  Backend& backend = runner_->backend();
  if (model_.model.inputs.empty()) {
    for (std::size_t sequence = 0; sequence < batch.size(); ++sequence)
      backend.set_tokens(sequence, 0, batch[sequence].input->tokens);
    return;
  }
  std::vector<float> bags;
  for (const Slot& slot : batch) {
    const auto& [tokens, first_text] = *slot.input;
    for (std::size_t position = 0; position < tokens.size(); ++position) {
      const std::size_t type = model_.model.trained_context + (position < first_text ? 0 : 1);
      for (const std::size_t row : {static_cast<std::size_t>(tokens[position]), position, type})
        bags.insert(bags.end(), {static_cast<float>(row), 1});
    }
  }
  const BufferId input = model_.model.inputs.front();
  backend.write_rows(input, 0, model_.model.buffer_sizes[input], bags);
}

}  // namespace thinbit
