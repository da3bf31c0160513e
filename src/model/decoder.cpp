#include "model/decoder.h"

#include <algorithm>
#include <initializer_list>
#include <unordered_set>
#include <utility>

#include "base/error.h"

namespace thinbit {
namespace {

enum Buffer : std::uint8_t { kResidual, kQkv, kAttended, kGated, kLogits };

std::string to_string(const std::vector<std::size_t>& shape) {
  std::string text;
  for (const std::size_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : " x ", size);
  return "[" + text + "]";
}

void check_heads(const Hyperparameters& h) {
  if (h.heads % h.kv_heads != 0) {
    fail("{} attention heads cannot share {} KV heads evenly", h.heads, h.kv_heads);
  }
  if (h.head_size % 2 != 0 || h.rope.dimensions % 2 != 0) {
    fail("RoPE turns pairs, so it cannot turn {} of a head's {} dimensions", h.rope.dimensions,
         h.head_size);
  }
  if (h.rope.base <= 1) fail("the RoPE base is {}, but must be above 1", h.rope.base);
}

class DecoderBuilder {
 public:
  explicit DecoderBuilder(const Checkpoint& checkpoint)
      : h_(checkpoint.hyperparameters),
        names_(checkpoint.names),
        tensors_(checkpoint.tensors),
        rope_(make_rope(h_.rope)) {}

  Model build() {
    Model model{.buffer_widths = {h_.width, (h_.heads + 2 * h_.kv_heads) * h_.head_size,
                                  h_.heads * h_.head_size, h_.feed_forward, h_.vocabulary},
                .logits = kLogits,
                .vocabulary = h_.vocabulary,
                .trained_context = h_.trained_context};
    model.body.emplace_back(
        Embedding{.table = matrix(names_.embedding, h_.vocabulary, h_.width), .output = kResidual});
    for (std::size_t layer = 0; layer < h_.layers; ++layer) add_layer(layer, model.body);
    model.head.emplace_back(
        with_weights({.label = "head",
                      .input = kResidual,
                      .norm = norm(names_.head_norm, h_.width),
                      .output = kLogits},
                     h_.width, {{h_.tied_head ? names_.embedding : names_.head, h_.vocabulary}}));
    refuse_leftovers();
    return model;
  }

 private:
  struct Part {
    std::string_view name;
    std::size_t rows;
  };

  void add_layer(std::size_t layer, std::vector<Step>& steps) {
    const auto in_layer = [&](std::string_view name) { return names_.in_layer(layer, name); };
    const std::size_t queries = h_.heads * h_.head_size;
    const std::size_t keys = h_.kv_heads * h_.head_size;

    steps.emplace_back(with_weights({.label = "qkv",
                                     .input = kResidual,
                                     .norm = norm(in_layer(names_.attention_norm), h_.width),
                                     .output = kQkv},
                                    h_.width,
                                    {{in_layer(names_.query), queries},
                                     {in_layer(names_.key), keys},
                                     {in_layer(names_.value), keys}},
                                    h_.architecture.needs_qkv_bias));

    Attention attention{.input = kQkv,
                        .heads = h_.heads,
                        .kv_heads = h_.kv_heads,
                        .head_size = h_.head_size,
                        .rope = rope_,
                        .output = kAttended};
    if (h_.architecture.has_qk_norm) {
      attention.query_norm = norm(in_layer(names_.query_norm), h_.head_size);
      attention.key_norm = norm(in_layer(names_.key_norm), h_.head_size);
    }
    steps.emplace_back(std::move(attention));

    steps.emplace_back(with_weights(
        {.label = "out", .input = kAttended, .epilogue = Epilogue::kAdd, .output = kResidual},
        queries, {{in_layer(names_.out), h_.width}}));

    steps.emplace_back(with_weights(
        {.label = "gate_up",
         .input = kResidual,
         .norm = norm(in_layer(names_.feed_forward_norm), h_.width),
         .epilogue = Epilogue::kSwiGlu,
         .output = kGated},
        h_.width,
        {{in_layer(names_.gate), h_.feed_forward}, {in_layer(names_.up), h_.feed_forward}}));

    steps.emplace_back(with_weights(
        {.label = "down", .input = kGated, .epilogue = Epilogue::kAdd, .output = kResidual},
        h_.feed_forward, {{in_layer(names_.down), h_.width}}));
  }

  /// Stacks the parts' matrices. If one of them has a bias, all must.
  Projection with_weights(Projection projection, std::size_t columns,
                          std::initializer_list<Part> parts, bool needs_bias = false) {
    const auto bias_name = [](const Part& part) { return fmt::format("{}.bias", part.name); };
    const bool has_bias = needs_bias || std::ranges::any_of(parts, [&](const Part& part) {
                            return tensors_.find(bias_name(part)) != nullptr;
                          });
    for (const Part& part : parts) {
      projection.matrices.push_back(matrix(part.name, part.rows, columns));
      if (!has_bias) continue;
      const std::vector<float> bias = take(bias_name(part), {part.rows}).to_floats();
      projection.bias.insert(projection.bias.end(), bias.begin(), bias.end());
    }
    return projection;
  }

  Matrix matrix(std::string_view name, std::size_t rows, std::size_t columns) {
    const TensorInfo& tensor = take(fmt::format("{}.weight", name), {rows, columns});
    return {.type = tensor.type, .rows = rows, .columns = columns, .bytes = tensor.bytes};
  }

  RmsNorm norm(std::string_view name, std::size_t size) {
    return {.gain = take(fmt::format("{}.weight", name), {size}).to_floats(),
            .epsilon = h_.norm_epsilon};
  }

  const TensorInfo& take(std::string_view name, const std::vector<std::size_t>& shape) {
    const TensorInfo& tensor = tensors_.get(name);
    if (tensor.shape != shape) {
      fail(
          "tensor '{}' is {}, but should be {} in a model of width {}, feed-forward width {}, "
          "and {} heads and {} KV heads of size {}",
          name, to_string(tensor.shape), to_string(shape), h_.width, h_.feed_forward, h_.heads,
          h_.kv_heads, h_.head_size);
    }
    taken_.insert(&tensor);
    return tensor;
  }

  /// A tensor that no step reads stands for maths that would silently be left out.
  void refuse_leftovers() const {
    for (const TensorInfo& tensor : tensors_) {
      if (!taken_.contains(&tensor)) {
        fail("tensor '{:.120}' is not supported: a {} model of {} layers has no use for it",
             tensor.name, h_.architecture.name, h_.layers);
      }
    }
  }

  const Hyperparameters& h_;
  const TensorNames& names_;
  const TensorTable& tensors_;
  Rope rope_;
  std::unordered_set<const TensorInfo*> taken_;
};

}  // namespace

Model build_decoder(const Checkpoint& checkpoint) {
  check_heads(checkpoint.hyperparameters);
  Model model = DecoderBuilder(checkpoint).build();
  model.storage = checkpoint.storage;
  return model;
}

}  // namespace thinbit
