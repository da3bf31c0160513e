// Converts a Hugging Face folder: its tensors get the names and the order that GGUF has for them.

#include <cmath>
#include <numeric>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "convert/keys.h"
#include "convert/plan.h"
#include "formats/types/list.h"
#include "model/checkpoint.h"
#include "model/model_file.h"

namespace thinbit::convert {
namespace {

Order unchanged(std::size_t size) {
  Order order(size);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

/// Brings the two halves of what RoPE turns in each head together, pair by pair.
Order adjacent_pairs(const Hyperparameters& h, std::size_t heads) {
  if (h.architecture.gguf_pairing == h.rope.pairing) return {};
  Order order = unchanged(heads * h.head_size);
  for (std::size_t head = 0; head < order.size(); head += h.head_size) {
    for (std::size_t i = 0; i < h.rope.dimensions; ++i) {
      order[head + i] = head + (i / 2) + (i % 2 * h.rope.dimensions / 2);
    }
  }
  return order;
}

/// Deals out value heads of `size` entries, which follow `before` others, so that head h comes to
/// read key head h % key_heads.
Order tiled_heads(const DeltaNetSettings& nets, std::size_t size, std::size_t before = 0) {
  const std::size_t sharing = nets.value_heads / nets.key_heads;
  Order order = unchanged(before + (nets.value_heads * size));
  for (std::size_t head = 0; head < nets.value_heads; ++head) {
    const std::size_t from = (head % nets.key_heads * sharing) + (head / nets.key_heads);
    for (std::size_t i = 0; i < size; ++i) {
      order[before + (head * size) + i] = before + (from * size) + i;
    }
  }
  return order;
}

void add_floats(std::string name, std::vector<float> values, Plan& plan) {
  const auto kept = std::make_shared<const std::vector<float>>(std::move(values));
  plan.storage.push_back(kept);
  const TensorInfo source{name, &types::f32, {kept->size()}, std::as_bytes(std::span(*kept))};
  plan.tensors.push_back({.name = std::move(name), .type = &types::f32, .source = source});
}

class TensorPlanner {
 public:
  TensorPlanner(const Checkpoint& checkpoint, Plan& plan)
      : h_(checkpoint.hyperparameters),
        tensors_(checkpoint.tensors),
        from_(checkpoint.names),
        to_(gguf_tensor_names(h_.architecture)),
        plan_(plan) {}

  void add_all() {
    matrix(at_top(&TensorNames::embedding));
    for (layer_ = 0; layer_ < h_.layers; ++layer_) {
      norm(in_layer(&TensorNames::attention_norm), h_.norm_offset);
      h_.is_recurrent(layer_) ? add_delta_net(*h_.delta_nets) : add_attention();
      norm(in_layer(&TensorNames::feed_forward_norm), h_.norm_offset);
      matrix(in_layer(&TensorNames::gate));
      matrix(in_layer(&TensorNames::up));
      matrix(in_layer(&TensorNames::down));
    }
    norm(at_top(&TensorNames::head_norm), h_.norm_offset);
    if (!h_.tied_head) matrix(at_top(&TensorNames::head));
  }

 private:
  using Net = TensorNames::DeltaNet;

  /// What the folder and GGUF call one thing.
  struct Names {
    std::string from;
    std::string to;

    [[nodiscard]] Names with(const char* suffix) const { return {from + suffix, to + suffix}; }
  };

  [[nodiscard]] Names at_top(std::string_view TensorNames::* name) const {
    return {std::string(from_.*name), std::string(to_.*name)};
  }
  [[nodiscard]] Names in_layer(std::string_view TensorNames::* name) const {
    return {from_.in_layer(layer_, from_.*name), to_.in_layer(layer_, to_.*name)};
  }
  [[nodiscard]] Names in_layer(std::string_view Net::* name) const {
    return {from_.in_layer(layer_, from_.delta_net.*name),
            to_.in_layer(layer_, to_.delta_net.*name)};
  }

  void add_attention() {
    matrix(in_layer(&TensorNames::query), adjacent_pairs(h_, h_.heads));
    matrix(in_layer(&TensorNames::key), adjacent_pairs(h_, h_.kv_heads));
    matrix(in_layer(&TensorNames::value));
    matrix(in_layer(&TensorNames::out));
    if (!h_.architecture.has_qk_norm) return;
    norm(in_layer(&TensorNames::query_norm), h_.norm_offset);
    norm(in_layer(&TensorNames::key_norm), h_.norm_offset);
  }

  void add_delta_net(const DeltaNetSettings& nets) {
    const Order heads = tiled_heads(nets, 1);
    const Order values = tiled_heads(nets, nets.head_size);
    const Order channels = tiled_heads(nets, nets.head_size, 2 * nets.key_heads * nets.head_size);
    matrix(in_layer(&Net::qkv), channels);
    matrix(in_layer(&Net::z), values);
    // The gates are tiny, and steer the state for good, so they are not quantised.
    matrix(in_layer(&Net::alpha), heads).type = &types::f32;
    matrix(in_layer(&Net::beta), heads).type = &types::f32;

    PlannedTensor& convolution = matrix(in_layer(&Net::convolution), channels);
    convolution.type = &types::f32;
    convolution.source.shape = {channels.size(), nets.taps};

    const Names rates = in_layer(&Net::decay_rates);
    std::vector<float> decays = read_vector(rates.from, heads);
    for (float& decay : decays) decay = -std::exp(decay);
    add_floats(rates.to, std::move(decays), plan_);
    add_vector(in_layer(&Net::alpha_bias), heads);
    norm(in_layer(&Net::norm), 0);
    matrix(in_layer(&Net::out)).columns = values;
  }

  /// Adds its bias too, if it has one. The result is valid until the next tensor is added.
  PlannedTensor& matrix(const Names& stem, const Order& rows = {}) {
    if (tensors_.find(stem.with(".bias").from) != nullptr) add_vector(stem.with(".bias"), rows);
    const Names names = stem.with(".weight");
    plan_.tensors.push_back(
        {.name = names.to, .type = plan_.type, .source = tensors_.get(names.from), .rows = rows});
    return plan_.tensors.back();
  }

  void norm(const Names& stem, float offset) {
    const Names names = stem.with(".weight");
    std::vector<float> gains = read_vector(names.from, {});
    for (float& gain : gains) gain += offset;
    add_floats(names.to, std::move(gains), plan_);
  }

  void add_vector(const Names& names, const Order& order) {
    add_floats(names.to, read_vector(names.from, order), plan_);
  }

  [[nodiscard]] std::vector<float> read_vector(std::string_view name, const Order& order) const {
    const std::vector<float> stored = tensors_.get(name).to_floats();
    std::vector<float> values = stored;
    for (std::size_t i = 0; i < order.size(); ++i) values[i] = stored[order[i]];
    return values;
  }

  const Hyperparameters& h_;
  const TensorTable& tensors_;
  const TensorNames& from_;
  TensorNames to_;
  Plan& plan_;
  std::size_t layer_ = 0;
};

void add_sampling_keys(const SamplingDefaults& defaults, Plan& plan) {
  write_sampling_defaults(defaults.choices, plan.metadata);
  std::vector<std::string> lost = defaults.unsupported;
  if (defaults.choices.presence_penalty.value_or(0) != 0) lost.emplace_back("presence_penalty");
  if (defaults.choices.frequency_penalty.value_or(0) != 0) lost.emplace_back("frequency_penalty");
  for (const std::string& key : lost) {
    plan.warnings.push_back(fmt::format("GGUF has no key for the sampling default {}", key));
  }
}

}  // namespace

void plan_folder(const ModelFile& source, Plan& plan) {
  const std::string name = source.summary().name;  // which checks every tensor's shape
  const Checkpoint checkpoint = source.checkpoint();
  const Hyperparameters& h = checkpoint.hyperparameters;
  plan.storage.push_back(checkpoint.storage);
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(source.folder(), ignored)) {
    if (entry.path().extension() != ".gguf") plan.inputs.push_back(entry.path());
  }

  plan.metadata.set("general.architecture", h.architecture.name);
  plan.metadata.set("general.name", name);
  add_sampling_keys(source.sampling_defaults(), plan);
  add_model_keys(h, plan);
  add_tokenizer_keys(source.folder(), h.vocabulary, plan);

  if (std::vector<float> divisors = rope_divisors(h.rope); !divisors.empty()) {
    add_floats(std::string(kRopeDivisors), std::move(divisors), plan);
  }
  TensorPlanner(checkpoint, plan).add_all();
}

}  // namespace thinbit::convert
