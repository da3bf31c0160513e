#include "service/self_test.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <utility>

#include "backend/kv_names.h"
#include "base/error.h"
#include "formats/quantize/random_weights.h"

namespace thinbit {
namespace {

// Back ends may round activations to 8 bits in blocks of different sizes.
constexpr double kProjectionTolerance = 0.04;
constexpr double kAttentionTolerance = 0.01;
// A key that lies between two codes may go to either, and then moves its scores by a whole step.
constexpr double kQuantizedAttentionTolerance = 0.03;
constexpr double kDeltaNetTolerance = 0.01;
constexpr double kRouterTolerance = 2e-5;  // which fp16 or tf32 would miss
constexpr double kEmbeddingTolerance = 1e-5;

constexpr BufferId kInput = 0;
constexpr BufferId kOutput = 1;
constexpr BufferId kLogits = 2;
constexpr std::size_t kColumns = 768;
constexpr std::size_t kMatrixRows = 203;  // a multiple of no tile
/// Each of these may have a kernel of its own.
constexpr std::array<std::size_t, 8> kBatchSizes{1, 2, 3, 5, 8, 16, 40, 200};
// The two-bit layout of the base-3 types is checked with PQ2_0.
const Capacity kOneBatch{.context = kBatchSizes.back(),
                         .pages = ceil_div(kBatchSizes.back(), kPageTokens),
                         .rows = kBatchSizes.back(),
                         .outputs = 1,
                         .base3 = true};

using Makers = std::array<const BackendMaker*, 2>;  // the tested one, then the reference

/// Uniform, with a variance of 1.
std::vector<float> random_values(std::size_t count, std::size_t seed) {
  std::mt19937 random(static_cast<std::uint32_t>(seed));
  std::uniform_real_distribution<float> draw(-std::sqrt(3.0F), std::sqrt(3.0F));
  std::vector<float> values(count);
  for (float& value : values) value = draw(random);
  return values;
}

RmsNorm random_norm(std::size_t width) {
  RmsNorm norm{.weight = random_values(width, width), .epsilon = 1e-6F};
  for (float& weight : norm.weight) weight = 1 + (weight / 4);
  return norm;
}

Rotation random_rotation(std::size_t block, std::size_t width) {
  std::vector<float> signs = random_values(width, block);
  for (float& sign : signs) sign = std::copysign(1.0F, sign);
  return {block, std::make_shared<const std::vector<float>>(std::move(signs))};
}

double relative_error(std::span<const float> got, std::span<const float> wanted) {
  float difference = 0;
  float largest = std::numeric_limits<float>::min();
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!std::isfinite(got[i] - wanted[i])) return std::numeric_limits<double>::infinity();
    difference = std::max(difference, std::abs(got[i] - wanted[i]));
    largest = std::max(largest, std::abs(wanted[i]));
  }
  return double{difference} / largest;
}

Model one_step_model(const auto& step, std::size_t input_width, std::size_t output_width) {
  Model model{.buffer_sizes = {input_width, output_width, output_width},
              .body = {step},
              .logits = kLogits,
              .vocabulary = output_width};
  if constexpr (requires { step.cache; }) model.add_cache(step.needed_cache());
  return model;
}

/// Two back ends that get the same calls, with one sequence whose pages are mapped in order.
class BackendPair {
 public:
  BackendPair(const Makers& makers, const Model& model, const Capacity& capacity)
      : widths_(model.buffer_sizes),
        backends_{(*makers[0])(model, capacity), (*makers[1])(model, capacity)} {
    std::vector<std::int32_t> pages(capacity.pages);
    std::iota(pages.begin(), pages.end(), 0);
    std::vector<TokenId> tokens(capacity.context);
    for (std::size_t i = 0; i < tokens.size(); ++i) {  // starts with the last id
      tokens[i] = static_cast<TokenId>(model.vocabulary - 1 - (i * 37 % model.vocabulary));
    }
    both([&](Backend& backend) {
      backend.set_pages(0, 0, pages);
      backend.set_tokens(0, 0, tokens);
    });
  }

  void both(const std::function<void(Backend&)>& call) const {
    for (const auto& backend : backends_) call(*backend);
  }

  /// The error over the positions [begin, end), run in batches of `batch` with random buffers.
  [[nodiscard]] double compare(std::size_t begin, std::size_t end, std::size_t batch) const {
    double worst = 0;
    for (std::size_t first = begin; first < end; first += batch) {
      const std::size_t count = std::min(batch, end - first);
      worst = std::max(worst, relative_error(run(*backends_[0], first, count),
                                             run(*backends_[1], first, count)));
    }
    return worst;
  }

  [[nodiscard]] double compare_batch_sizes(std::span<const std::size_t> sizes = kBatchSizes) const {
    double worst = 0;
    for (const std::size_t count : sizes) {
      worst = std::max(worst, compare(0, count, count));
    }
    return worst;
  }

  /// Gives each back end the other's recurrent state, to continue at `position`.
  void swap_states(std::size_t bytes, std::size_t position) const {
    std::array states{std::vector<std::byte>(bytes), std::vector<std::byte>(bytes)};
    for (std::size_t i = 0; i < 2; ++i) backends_[i]->save_state(0, states[i]);
    for (std::size_t i = 0; i < 2; ++i) backends_[i]->restore_state(0, position, states[1 - i]);
  }

  [[nodiscard]] bool sample_alike(std::size_t position, std::span<const float> logits) const {
    const Row row{.sequence = 0, .position = static_cast<std::int32_t>(position)};
    both([&](Backend& backend) {
      backend.write(kOutput, 0, logits);
      backend.submit({.rows = {&row, 1}, .outputs = 1, .sample = true});
    });
    return std::ranges::equal(backends_[0]->collect(), backends_[1]->collect());
  }

 private:
  std::vector<float> run(Backend& backend, std::size_t first, std::size_t count) const {
    std::vector<Row> rows;
    for (std::size_t i = 0; i < count; ++i) {
      rows.push_back({.sequence = 0, .position = static_cast<std::int32_t>(first + i)});
      for (BufferId buffer = 0; buffer < widths_.size(); ++buffer) {
        if (buffer == kLogits) continue;
        backend.write(buffer, i, random_values(widths_[buffer], (2 * (first + i)) + buffer));
      }
    }
    backend.submit({.rows = rows});
    backend.collect();
    const std::size_t width = widths_[kOutput];
    std::vector<float> output(count * width);
    for (std::size_t i = 0; i < count; ++i) {
      backend.read(kOutput, i, std::span(output).subspan(i * width, width));
    }
    return output;
  }

  std::vector<std::size_t> widths_;
  std::array<std::unique_ptr<Backend>, 2> backends_;
};

/// kOneBatch, with the step's weights in host memory if it is said who takes the `misses`.
Capacity placing(const auto& step, std::optional<Misses> misses, std::size_t cache_bytes = 0) {
  Capacity capacity = kOneBatch;
  if (misses) capacity.offload = {{Offload::first_matrix(step).bytes.data()}, cache_bytes, *misses};
  return capacity;
}

KernelCheck check_projection(const Makers& makers, Projection projection, std::size_t outputs,
                             std::optional<Misses> misses = {}) {
  projection.input = kInput;
  projection.output = kOutput;
  const std::size_t columns = projection.matrices.front().columns;
  const BackendPair pair(makers, one_step_model(projection, columns, outputs),
                         placing(projection, misses));
  return {projection.label, pair.compare_batch_sizes(),
          projection.precise ? kRouterTolerance : kProjectionTolerance};
}

KernelCheck check_embedding(const Makers& makers, std::string name, Embedding embedding) {
  embedding.output = kOutput;
  Model lookup = one_step_model(embedding, embedding.table.columns, embedding.table.columns);
  lookup.vocabulary = embedding.table.rows;
  return {std::move(name), BackendPair(makers, lookup, kOneBatch).compare_batch_sizes(),
          kEmbeddingTolerance};
}

KernelCheck check_combine(const Makers& makers) {
  const Combine step{.input = kInput,
                     .size = kColumns,
                     .norm = random_norm(kColumns),
                     .soft_cap = 2,
                     .add = kOutput,
                     .gate = kInput,
                     .output = kOutput};
  const BackendPair pair(makers, one_step_model(step, kColumns, kColumns), kOneBatch);
  return {"norm, cap, add and gate", pair.compare_batch_sizes(), kEmbeddingTolerance};
}

/// In a small batch the norm also quantises its output for the projection.
KernelCheck check_combine_before_projection(const Makers& makers) {
  const TensorType& type = tensor_type("q4_0");
  const std::vector bytes = random_matrix_bytes(type, kColumns, kColumns, 1);
  const Combine step{.input = kInput,
                     .size = kColumns,
                     .norm = random_norm(kColumns),
                     .add = kOutput,
                     .output = kInput};
  Model model = one_step_model(step, kColumns, kColumns);
  model.body.emplace_back(Projection{.input = kInput,
                                     .norm = random_norm(kColumns),
                                     .matrices = {{&type, kColumns, kColumns, bytes}},
                                     .output = kOutput});
  return {"before a projection", BackendPair(makers, model, kOneBatch).compare_batch_sizes(),
          kProjectionTolerance};
}

/// Both back ends get the same router logits, so that no near tie can part them.
void check_experts(const Makers& makers, const TensorType& type, std::vector<KernelCheck>& checks,
                   bool biased = false, std::optional<Misses> misses = {}) {
  constexpr std::size_t kCount = 6;
  constexpr std::size_t kHidden = 512;
  const std::size_t intermediate = biased ? 96 : 256;
  constexpr BufferId kRouter = kLogits + 1;
  constexpr BufferId kShared = kLogits + 2;
  const std::array bytes{random_matrix_bytes(type, 2 * kCount * intermediate, kHidden, 1),
                         random_matrix_bytes(type, kCount * kHidden, intermediate, 2)};
  const Matrix gates_and_ups{&type, 2 * kCount * intermediate, kHidden, bytes[0]};
  const Matrix downs{&type, kCount * kHidden, intermediate, bytes[1]};
  Experts step{.input = kInput,
               .norm = random_norm(kHidden),
               .router = kRouter,
               .used = 2,
               .shared = kShared,
               .output = kOutput};
  for (float& weight : step.norm.weight) weight *= 2;  // so that the experts outweigh the residual
  if (biased) {
    step.gate_bias = random_values(kCount * intermediate, 3);
    step.up_bias = random_values(kCount * intermediate, 4);
    step.down_bias = random_values(kCount * kHidden, 5);
    step.scales = random_norm(kCount).weight;
    step.activation = Activation::kGptOss;
  }
  for (std::size_t i = 0; i < kCount; ++i) {
    step.gate.push_back(gates_and_ups.slice(i * intermediate, intermediate));
    step.up.push_back(gates_and_ups.slice((kCount + i) * intermediate, intermediate));
    step.down.push_back(downs.slice(i * kHidden, kHidden));
  }
  Model model = one_step_model(step, kHidden, kHidden);
  model.buffer_sizes.insert(model.buffer_sizes.end(), {kCount + 1, kHidden});
  const BackendPair pair(makers, model, placing(step, misses, 3 * step.expert_bytes()));
  const std::span sizes(kBatchSizes);
  checks.push_back({"experts", pair.compare_batch_sizes(sizes.first(5)), kProjectionTolerance});
  checks.push_back(
      {"expert prompt", pair.compare_batch_sizes(sizes.subspan(5)), kProjectionTolerance});
}

void check_type(const Makers& makers, const TensorType& type, std::vector<KernelCheck>& checks) {
  const std::array bytes{random_matrix_bytes(type, kMatrixRows, kColumns, 1),
                         random_matrix_bytes(type, kMatrixRows, kColumns, 2)};
  const Matrix first{&type, kMatrixRows, kColumns, bytes[0]};
  Matrix second{&type, kMatrixRows, kColumns, bytes[1]};
  if (type.layout.scales == ScaleKind::kE4M3) second.scale = 0.7F;

  const auto check = [&](Projection projection, std::size_t outputs) {
    checks.push_back(check_projection(makers, std::move(projection), outputs));
  };
  check({.label = "store",
         .norm = random_norm(kColumns),
         .matrices = {first, second},
         .bias = random_values(2 * kMatrixRows, 3)},
        2 * kMatrixRows);
  check({.label = "add", .matrices = {first}, .epilogue = Epilogue::kAdd}, kMatrixRows);
  check({.label = "swiglu",
         .norm = random_norm(kColumns),
         .matrices = {first, second},
         .epilogue = Epilogue::kGated},
        kMatrixRows);
  checks.push_back(check_embedding(makers, "embedding", {.table = first}));
  check_experts(makers, type, checks);
  if (type.layout.is_integer()) return;
  check({.label = "router",
         .norm = random_norm(kColumns),
         .matrices = {first, second.slice(0, 1)},
         .precise = true},
        kMatrixRows + 1);
}

void check_host_memory(const Makers& makers, Misses misses, std::vector<KernelCheck>& checks) {
  const TensorType& type = tensor_type("q4_k");
  const std::vector bytes = random_matrix_bytes(type, kMatrixRows, kColumns, 1);
  checks.push_back(check_projection(makers,
                                    {.label = "projection",
                                     .matrices = {{&type, kMatrixRows, kColumns, bytes}},
                                     .epilogue = Epilogue::kAdd},
                                    kMatrixRows, misses));
  check_experts(makers, type, checks, /*biased=*/false, misses);
}

/// As in a delta net's projection, where a trailing matrix of floats takes the plain input.
void check_rotation(const Makers& makers, std::size_t block, std::vector<KernelCheck>& checks) {
  constexpr std::size_t kRows = 48;
  const std::size_t columns = 2 * block;
  const TensorType& ternary = tensor_type("q2_0");
  const TensorType& floats = tensor_type("bf16");
  const std::array bytes{random_matrix_bytes(ternary, kRows, columns, 1),
                         random_matrix_bytes(floats, kRows, columns, 2)};
  const Matrix rotated{&ternary, kRows, columns, bytes[0]};
  const Rotation rotation = random_rotation(block, columns);
  checks.push_back(check_projection(makers,
                                    {.label = "projection",
                                     .norm = random_norm(columns),
                                     .rotation = rotation,
                                     .rotated_matrices = 1,
                                     .matrices = {rotated, {&floats, kRows, columns, bytes[1]}}},
                                    2 * kRows));
  checks.push_back(
      check_embedding(makers, "embedding", {.table = rotated, .inverse_rotation = rotation}));
}

void check_delta_net(const Makers& makers, std::size_t head_size,
                     std::vector<KernelCheck>& checks) {
  GatedDeltaNet net{.input = kInput,
                    .key_heads = 2,
                    .value_heads = 6,
                    .head_size = head_size,
                    .groups_output = true,
                    .kernel_size = 4,
                    .decay_rates = {-0.001F, -0.01F, -0.1F, -0.5F, -2, -16},
                    .alpha_bias = random_values(6, 5),
                    .l2_epsilon = 1e-6F,
                    .output_norm = random_norm(head_size),
                    .output = kOutput};
  net.convolution = random_values(net.channels() * net.kernel_size, 6);
  const Model model = one_step_model(net, net.input_width(), net.output_width());
  const BackendPair pair(makers, model, {.context = 320, .pages = 5, .rows = 200, .outputs = 1});
  const auto check = [&](const char* name, std::size_t begin, std::size_t end, std::size_t batch) {
    checks.push_back({name, pair.compare(begin, end, batch), kDeltaNetTolerance});
  };
  check("decode", 0, 5, 1);
  check("prompt 5", 5, 20, 5);
  check("prompt 40", 20, 60, 40);
  check("prompt 200", 60, 260, 200);
  pair.swap_states(model.state_bytes(), 260);
  check("restored", 260, 264, 1);
}

enum class AttentionKind : std::uint8_t { kPlain, kGated, kSliding };

/// Shaped like the published models with that head size. A sliding one has sinks too.
Model attention_model(std::size_t head_size, AttentionKind kind) {
  const bool gated = kind == AttentionKind::kGated;
  Attention attention{.input = kInput,
                      .heads = 8,
                      .kv_heads = 2,
                      .head_size = head_size,
                      .gates = gated ? Attention::Gates::kInterleaved : Attention::Gates::kNone,
                      .output = kOutput};
  if (head_size == 64) {
    attention.rope.pairing = Rope::Pairing::kAdjacent;
  } else {
    attention.query_norm = attention.key_norm = random_norm(head_size);
  }
  if (head_size == kMaxHeadSize) {
    attention.kv_source = Attention::KvSource::kKeys;
    attention.value_norm = random_norm(head_size);
  }
  if (kind == AttentionKind::kSliding) {
    attention.window = 100;
    attention.sinks = random_values(attention.heads, 7);
  }
  const std::size_t turned = gated ? head_size / 4 : head_size;
  for (std::size_t i = 0; i < turned; i += 2) {
    attention.rope.frequencies.push_back(
        std::pow(1e6, -static_cast<double>(i) / static_cast<double>(turned)));
  }
  return one_step_model(attention, attention.input_width(), attention.heads * head_size);
}

void check_attention(const Makers& makers, const Model& model, KvTypes types,
                     std::vector<KernelCheck>& checks) {
  constexpr std::size_t kFilledPages = 5;
  constexpr std::size_t kLongPages = 64;
  constexpr std::size_t kLong = kLongPages * kPageTokens;
  constexpr std::size_t kDecoded = 4;
  constexpr std::size_t kLongPrompt = 20;
  const BackendPair pair(makers, model,
                         {.context = kLong + kPageTokens,
                          .pages = kFilledPages + 1,
                          .rows = kBatchSizes.back(),
                          .outputs = 1,
                          .kv_types = types});
  const double tolerance =
      types.keys == KvType::kF16 ? kAttentionTolerance : kQuantizedAttentionTolerance;
  const auto check = [&](const char* name, std::size_t begin, std::size_t end, std::size_t batch) {
    checks.push_back({name, pair.compare(begin, end, batch), tolerance});
  };
  check("decode", 0, kDecoded, 1);
  check("prompt 16", kDecoded, 20, 16);
  check("prompt 40", 20, 60, 40);
  check("prompt 200", 60, kFilledPages * kPageTokens, 200);

  // Filling a long context would take the CPU a minute, so each filled page stands for a run of
  // pages. Runs, not a cycle, so that a kernel that loses part of the context gets another result.
  std::vector<std::int32_t> pages;
  for (std::size_t i = 0; i <= kLongPages; ++i) {
    pages.push_back(static_cast<std::int32_t>(i * kFilledPages / kLongPages));
  }
  pair.both([&](Backend& backend) { backend.set_pages(0, 0, pages); });
  check("long decode", kLong, kLong + kDecoded, 1);
  check("long prompt", kLong + kDecoded, kLong + kDecoded + kLongPrompt, kLongPrompt);
}

/// An image of 6 x 20 tokens, with all that any family does for one.
void check_images(const Makers& makers, std::vector<KernelCheck>& checks) {
  constexpr std::size_t kPrompt = 150;
  Model model = attention_model(128, AttentionKind::kPlain);
  auto& attention = std::get<Attention>(model.body.front());
  attention.sees_whole_images = true;
  for (std::size_t pair = 0; pair < attention.rope.frequencies.size(); ++pair)
    attention.rope.axes.push_back(static_cast<std::uint8_t>(pair % 3));
  const BackendPair pair(makers, model, kOneBatch);
  // Without an Embedding step, nothing reads the embeddings.
  const ImageSpan image{10, 120, 20, std::make_shared<const float>()};
  pair.both([&](Backend& backend) { backend.set_images(0, {&image, 1}); });
  checks.push_back({"prompt", pair.compare(0, kPrompt, kPrompt), kAttentionTolerance});
  checks.push_back({"decode", pair.compare(kPrompt, kPrompt + 4, 1), kAttentionTolerance});
}

void check_full_attention(const Makers& makers, std::vector<KernelCheck>& checks) {
  constexpr std::size_t kHeads = 3;
  for (const std::size_t head_size : {32U, 64U, 72U, 128U, 256U, 512U}) {
    const std::size_t size = kHeads * head_size;
    const FullAttention step{.queries = {kInput, 0, random_norm(head_size)},
                             .keys = {kInput, size},
                             .values = {kInput, 2 * size},
                             .heads = kHeads,
                             .head_size = head_size,
                             .scale = 0.5F / std::sqrt(static_cast<float>(head_size)),
                             .turns = kInput,
                             .output = kOutput};
    const BackendPair pair(makers, one_step_model(step, 3 * size, size), kOneBatch);
    checks.push_back({std::to_string(head_size),
                      pair.compare_batch_sizes(std::span(kBatchSizes).last(3)),
                      kAttentionTolerance});
  }
}

void check_encoder_steps(const Makers& makers, std::vector<KernelCheck>& checks) {
  constexpr std::size_t kGroup = 4;
  const auto check = [&](const char* name, auto step, std::size_t outputs = kColumns) {
    step.input = kInput;
    step.output = kOutput;
    const BackendPair pair(makers, one_step_model(step, kColumns, outputs), kOneBatch);
    checks.push_back({name, pair.compare(0, 40, 40), kEmbeddingTolerance});
  };
  const std::vector<float> weights = random_values(kColumns, 8);
  const std::vector<float> offsets = random_values(kColumns, 9);
  check("LayerNorm", LayerNorm{.weight = weights, .bias = offsets, .epsilon = 1e-6F});
  using enum Elementwise::Function;
  for (const auto& [name, function] : {std::pair("GELU", kGelu),
                                       {"GELU by tanh", kGeluTanh},
                                       {"tanh", kTanh},
                                       {"clamp", kClamp},
                                       {"affine", kAffine}}) {
    check(name, Elementwise{.function = function,
                            .size = kColumns,
                            .least = -1,
                            .most = 1,
                            .shift = offsets,
                            .scale = weights});
  }
  using enum Pool::Kind;
  for (const auto& [name, kind] : {std::pair("mean", kMean), {"first", kFirst}, {"last", kLast}})
    check(name, Pool{.kind = kind, .size = kColumns});
  check("join", Pool{.kind = kConcatenate, .size = kColumns, .group = kGroup}, kGroup * kColumns);
}

void check_sampling_kernels(const Makers& makers, std::vector<KernelCheck>& checks) {
  constexpr std::size_t kVocabulary = 32'001;
  constexpr std::size_t kDraws = 16;
  const Model model{
      .buffer_sizes = {kColumns, kVocabulary}, .logits = kOutput, .vocabulary = kVocabulary};
  const BackendPair pair(makers, model, kOneBatch);
  const auto check = [&](const char* name, const Sampling& sampling,
                         std::span<const float> logits) {
    pair.both([&](Backend& backend) { backend.set_sampling(0, sampling); });
    double misses = 0;
    for (std::size_t position = 0; position < kDraws; ++position) {
      if (!pair.sample_alike(position, logits)) ++misses;
    }
    checks.push_back({name, misses / kDraws, 0});
  };
  std::vector<float> logits = random_values(kVocabulary, 4);
  check("greedy", {}, logits);
  check("draw", {.temperature = 0.8F, .seed = 1}, logits);
  check("top-k", {.temperature = 1, .top_k = 40, .seed = 2}, logits);
  check("top-p", {.temperature = 1, .top_p = 0.5F, .seed = 3}, logits);
  check("min-p", {.temperature = 1, .min_p = 0.5F, .seed = 4}, logits);
  check("top-n-sigma", {.temperature = 1, .seed = 5, .top_n_sigma = 0.5F}, logits);
  check("typical", {.temperature = 1, .top_k = 40, .seed = 6, .typical_p = 0.5F}, logits);
  check("XTC", {.temperature = 1, .top_k = 5, .seed = 7, .xtc_probability = 0.5F}, logits);
  check("penalties", {.repeat_penalty = 1.5F, .frequency_penalty = 0.1F}, logits);
  check("DRY", {.dry_multiplier = 2, .dry_allowed_length = 1}, logits);
  logits.back() = std::numeric_limits<float>::quiet_NaN();
  check("NaN", {}, logits);
}

}  // namespace

bool CheckGroup::passed() const {
  return failure.empty() && std::ranges::all_of(checks, &KernelCheck::passed);
}

bool self_test(const BackendMaker& tested, const BackendMaker& reference,
               const std::function<void(const CheckGroup&)>& report) {
  const Makers makers{&tested, &reference};
  bool all_passed = true;
  const auto run_group = [&](std::string name, const auto& fill) {
    CheckGroup group{.name = std::move(name)};
    try {
      fill(group.checks);
    } catch (const Error& error) {
      group.failure = error.what();
    }
    all_passed = all_passed && group.passed();
    report(group);
  };
  for (const TensorType* type : tensor_types()) {
    run_group(std::string(type->name), [&](auto& checks) { check_type(makers, *type, checks); });
  }
  const auto run_attention = [&](std::size_t head_size, KvTypes types,
                                 AttentionKind kind = AttentionKind::kPlain) {
    constexpr std::array kKinds{"", "gated ", "sliding "};
    std::string name =
        fmt::format("{}attention {}", kKinds.at(static_cast<std::size_t>(kind)), head_size);
    if (types.keys != KvType::kF16) name += fmt::format(" {}", kv_type_name(types.keys));
    if (types.values != types.keys) name += fmt::format("/{}", kv_type_name(types.values));
    run_group(name, [&](auto& checks) {
      check_attention(makers, attention_model(head_size, kind), types, checks);
    });
  };
  for (const KvType type : kKvTypes) {
    for (const std::size_t head_size : {64U, 128U, 256U, 512U})
      run_attention(head_size, {type, type});
  }
  run_attention(128, {KvType::kQ8, KvType::kQ4});
  run_attention(256, {}, AttentionKind::kGated);
  for (const std::size_t head_size : {64U, 256U})
    run_attention(head_size, {}, AttentionKind::kSliding);
  run_group("biased experts", [&](auto& checks) {
    check_experts(makers, tensor_type("mxfp4"), checks, /*biased=*/true);
  });
  run_group("host memory, GPU",
            [&](auto& checks) { check_host_memory(makers, Misses::kFetch, checks); });
  run_group("host memory, CPU",
            [&](auto& checks) { check_host_memory(makers, Misses::kCompute, checks); });
  for (const std::size_t block : {512U, 1024U, 4096U}) {
    run_group(fmt::format("rotation {}", block),
              [&](auto& checks) { check_rotation(makers, block, checks); });
  }
  for (const std::size_t size : {32U, 64U, 128U}) {
    run_group(fmt::format("delta net {}", size),
              [&](auto& checks) { check_delta_net(makers, size, checks); });
  }
  run_group("combine", [&](auto& checks) {
    checks = {check_combine(makers), check_combine_before_projection(makers)};
  });
  run_group("images in attention", [&](auto& checks) { check_images(makers, checks); });
  run_group("full attention", [&](auto& checks) { check_full_attention(makers, checks); });
  run_group("encoder steps", [&](auto& checks) { check_encoder_steps(makers, checks); });
  run_group("sampling", [&](auto& checks) { check_sampling_kernels(makers, checks); });
  return all_passed;
}

}  // namespace thinbit
