#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "base/overloaded.h"
#include "formats/tensor_type.h"
#include "model/formulas.h"

namespace thinbit {

/// Weights as their file holds them: `rows` outputs of `columns` inputs each, row after row.
/// Two matrices with the same bytes (a tied head) are packed once.
struct Matrix {
  const TensorType* type = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::span<const std::byte> bytes;
  std::span<const std::byte> file;  ///< the MappedFile that holds `bytes`; empty if none does
  float scale = 1;                  ///< multiplies every weight; only ScaleKind::kE4M3 has one
  std::string name;                 ///< its tensor's, as in GGUF; empty if it is made of none

  [[nodiscard]] std::span<const std::byte> row(std::size_t index) const {
    return bytes.subspan(index * type->row_bytes(columns), type->row_bytes(columns));
  }
  /// `count` rows, from row `first` on.
  [[nodiscard]] Matrix slice(std::size_t first, std::size_t count) const {
    Matrix part = *this;
    part.rows = count;
    part.bytes = bytes.subspan(first * type->row_bytes(columns), count * type->row_bytes(columns));
    return part;
  }
};

/// An index into Model::buffer_sizes. A buffer holds one vector of floats for each token of a
/// batch; operations use the start of each vector and leave the rest alone.
using BufferId = std::size_t;

/// Keys and values for each position, in pages.
struct KvCache {
  std::size_t kv_heads = 0;
  std::size_t head_size = 0;
  std::size_t window = 0;  ///< as Attention::window

  bool operator==(const KvCache&) const = default;
};

/// A state of fixed size for each sequence.
struct RecurrentCache {
  std::size_t floats = 0;

  bool operator==(const RecurrentCache&) const = default;
};

/// What a step remembers of a sequence between batches.
using Cache = std::variant<KvCache, RecurrentCache>;
/// An index into Model::caches.
using CacheId = std::size_t;

/// x * weight / sqrt(mean(x^2) + epsilon)
struct RmsNorm {
  std::vector<float> weight;
  float epsilon = 0;
};

inline constexpr std::size_t kMaxRotationBlock = 4096;

/// Takes x to H(signs * x), and back by signs * H(x). H acts on each run of `block` values, with
/// H[i][j] = (-1)^popcount(i & j) / sqrt(block).
struct Rotation {
  std::size_t block = 0;  ///< a power of two up to kMaxRotationBlock that divides the width
  std::shared_ptr<const std::vector<float>> signs;  ///< 1 or -1 for each value; steps share them
};

/// Looks up each token's row of `table`.
struct Embedding {
  /// An embedding bag: in place of a token's row, the weighted sum of the rows that one of
  /// Model::inputs names. From `column` on, that has `size` pairs of a row's index and its weight.
  struct Bag {
    static constexpr std::size_t kMostRows = std::size_t{1} << 24;  ///< that floats can count

    BufferId buffer = 0;
    std::size_t column = 0;
    std::size_t size = 1;
  };

  Matrix table;
  std::optional<Rotation> inverse_rotation;  ///< output = signs * H(row)
  float scale = 1;                           ///< multiplies the row
  std::optional<Bag> bag;
  BufferId output = 0;
};

enum class Epilogue : std::uint8_t {
  kStore,  ///< output = y
  kAdd,    ///< output += y
  kGated,  ///< output = activation(y of the first matrix) * (y of the second), which has its shape
};

/// y = matrices * norm(input) + bias, with the matrices stacked in order. They may differ in type.
struct Projection {
  std::string label;  ///< what profiles call it: "qkv", "down"
  BufferId input = 0;
  std::optional<RmsNorm> norm;
  std::optional<Rotation> rotation;
  /// So many leading matrices take H(signs * norm(input)), and the others norm(input). It is 0 just
  /// when there is no rotation, and never parts the two matrices of kGated.
  std::size_t rotated_matrices = 0;
  std::vector<Matrix> matrices;
  std::vector<float> bias;  ///< empty, or one for each stacked row
  Epilogue epilogue = Epilogue::kStore;
  Activation activation = Activation::kSilu;  ///< used by kGated only
  /// Float matrices are multiplied in float32 throughout, as a router needs. Only with kStore, and
  /// no rotation.
  bool precise = false;
  BufferId output = 0;  ///< never the input
};

/// output = scale * (add + times * cap(norm(input))), in which each part is optional: post-norms,
/// layer scales and soft-capping. The buffers need not differ, unless there is an offset.
struct Combine {
  std::string label;  ///< what profiles call it
  BufferId input = 0;
  std::size_t size = 0;  ///< values in each row
  std::optional<RmsNorm> norm;
  float soft_cap = 0;  ///< cap(x) = soft_cap * tanh(x / soft_cap); 0 for none
  float times = 1;
  std::optional<BufferId> add;
  float scale = 1;
  std::size_t offset = 0;  ///< where `input` and `add` are read from; a multiple of 4
  /// Multiplies the output by activation(gate), as Gemma's per-layer inputs need.
  std::optional<BufferId> gate;
  Activation activation = Activation::kGeluTanh;
  BufferId output = 0;
};

/// Pair i of a head turns by position * frequencies[i]; dimensions past the pairs stay as they are.
struct Rope {
  enum class Pairing : std::uint8_t {
    kHalves,    ///< i with i + frequencies.size()
    kAdjacent,  ///< 2i with 2i + 1
  };
  Pairing pairing = Pairing::kHalves;
  std::vector<double> frequencies;  ///< radians per position, any scaling included
  float mscale = 1;                 ///< multiplies both cosine and sine (YaRN)
  /// M-RoPE: whether each pair turns with the time (0), row (1) or column (2) of a token in an
  /// image. Text has one position for all three. Empty for ordinary positions in images too.
  std::vector<std::uint8_t> axes;
};

inline constexpr std::size_t kMaxHeadSize = 512;

/// Causal grouped-query attention. The input holds the query, key and value heads in that order.
/// Queries and keys are normed and rotated; keys and values go into the cache, for the whole batch,
/// before any token attends.
struct Attention {
  /// Where the input has a gate for each query head, of its size and neither normed nor turned. The
  /// head's output is multiplied by sigmoid(gate).
  enum class Gates : std::uint8_t {
    kNone,
    kInterleaved,  ///< each follows its query head
    kLast,         ///< together, after all other heads
  };
  /// Which heads the input has beside the queries.
  enum class KvSource : std::uint8_t {
    kKeysAndValues,
    kKeys,   ///< the values are the keys, before their norm and RoPE
    kCache,  ///< none: the step only reads the cache of an earlier one, whose `rope` it has
  };

  BufferId input = 0;
  std::size_t heads = 0;
  std::size_t kv_heads = 0;   ///< divides heads; head h reads KV head h / (heads / kv_heads)
  std::size_t head_size = 0;  ///< even, and at most kMaxHeadSize
  std::optional<RmsNorm> query_norm;
  std::optional<RmsNorm> key_norm;
  std::optional<RmsNorm> value_norm;
  Rope rope;
  std::optional<float> scale;  ///< multiplies the scores, and is positive; see score_scale
  QueryTemperature temperature;
  /// A sliding window: position p sees only those from p - window + 1 on. 0 for none.
  std::size_t window = 0;
  /// Empty, or for each head the score, not to be scaled, of one more position whose value is zero.
  std::vector<float> sinks;
  Gates gates = Gates::kNone;
  KvSource kv_source = KvSource::kKeysAndValues;
  bool sees_whole_images = false;  ///< whether a token of an image also sees the later ones
  CacheId cache = 0;
  BufferId output = 0;

  [[nodiscard]] bool owns_cache() const { return kv_source != KvSource::kCache; }
  [[nodiscard]] Cache needed_cache() const { return KvCache{kv_heads, head_size, window}; }
  [[nodiscard]] float score_scale() const {
    return scale.value_or(1 / std::sqrt(static_cast<float>(head_size)));
  }

  // Columns of the input.

  /// From one query head to the next, and from one gate to the next.
  [[nodiscard]] std::size_t query_stride() const {
    return gates == Gates::kInterleaved ? 2 * head_size : head_size;
  }
  [[nodiscard]] std::size_t first_key() const { return heads * query_stride(); }
  [[nodiscard]] std::size_t first_value() const {
    return first_key() + (kv_source == KvSource::kKeysAndValues ? kv_heads * head_size : 0);
  }
  [[nodiscard]] std::size_t values_end() const {
    return first_value() + (owns_cache() ? kv_heads * head_size : 0);
  }
  [[nodiscard]] std::size_t first_gate() const {
    return gates == Gates::kInterleaved ? head_size : values_end();
  }
  [[nodiscard]] std::size_t input_width() const {
    return values_end() + (gates == Gates::kLast ? heads * head_size : 0);
  }
};

inline constexpr std::size_t kMaxDeltaHeadSize = 256;
inline constexpr std::size_t kMaxKernelSize = 16;

/// Linear attention, which keeps a state of fixed size for each sequence instead of a KV cache. The
/// input holds [query heads | key heads | value heads | z | alpha | beta]: z has a head for each
/// value head, and alpha and beta have one number. For each token in order:
///
///     q, k, v = silu(causal convolution of each channel of the first three parts)
///     q, k    = each head divided by sqrt(its sum of squares + l2_epsilon)
///
/// and then for each value head h, whose state S is a matrix of [key index][value index]:
///
///     S *= exp(decay_rates[h] * softplus(alpha + alpha_bias[h]))
///     S += k * (sigmoid(beta) * (v - S^T k))^T
///     output = output_norm(S^T q / sqrt(head_size)) * silu(z)
///
/// Before position 0, S and the convolution's inputs are zero, whatever memory holds.
struct GatedDeltaNet {
  /// Which key head each value head reads, with r = value_heads / key_heads.
  enum class HeadOrder : std::uint8_t {
    kTiled,    ///< h % key_heads, as in GGUF
    kGrouped,  ///< h / r, as in Hugging Face's files
  };

  BufferId input = 0;
  std::size_t key_heads = 0;    ///< and as many query heads
  std::size_t value_heads = 0;  ///< a multiple of key_heads
  std::size_t head_size = 0;    ///< at most kMaxDeltaHeadSize
  HeadOrder head_order = HeadOrder::kTiled;
  /// Tiled heads are written in grouped order: see output_head. Never set with kGrouped.
  bool groups_output = false;
  std::size_t kernel_size = 0;     ///< 1 to kMaxKernelSize
  std::vector<float> convolution;  ///< [channel][tap]; the last tap meets the current token
  std::vector<float> decay_rates;  ///< not positive; GGUF's ssm_a
  std::vector<float> alpha_bias;   ///< GGUF's ssm_dt.bias
  float l2_epsilon = 0;
  RmsNorm output_norm;  ///< as wide as one head
  CacheId cache = 0;
  BufferId output = 0;  ///< never the input

  [[nodiscard]] std::size_t key_head(std::size_t value_head) const {
    return head_order == HeadOrder::kTiled ? value_head % key_heads
                                           : value_head / (value_heads / key_heads);
  }
  /// Where a value head stands in the output.
  [[nodiscard]] std::size_t output_head(std::size_t value_head) const {
    if (!groups_output) return value_head;
    return (value_head % key_heads * (value_heads / key_heads)) + (value_head / key_heads);
  }

  /// The convolution's channels. In the input, z starts here.
  [[nodiscard]] std::size_t channels() const { return ((2 * key_heads) + value_heads) * head_size; }
  [[nodiscard]] std::size_t output_width() const { return value_heads * head_size; }
  [[nodiscard]] std::size_t first_alpha() const { return channels() + output_width(); }
  [[nodiscard]] std::size_t first_beta() const { return first_alpha() + value_heads; }
  [[nodiscard]] std::size_t input_width() const { return first_beta() + value_heads; }

  /// A sequence's saved state is floats: S as [value head][key index][value index], then the
  /// convolution's last inputs as [kernel_size - 1][channel], oldest first.
  [[nodiscard]] std::size_t matrix_floats() const { return output_width() * head_size; }
  [[nodiscard]] std::size_t state_floats() const {
    return matrix_floats() + ((kernel_size - 1) * channels());
  }
  [[nodiscard]] static constexpr bool owns_cache() { return true; }
  [[nodiscard]] Cache needed_cache() const { return RecurrentCache{state_floats()}; }
};

inline constexpr std::size_t kMaxExperts = 512;
inline constexpr std::size_t kMaxUsedExperts = 32;

/// A mixture of gated MLPs. Each token takes the `used` experts with the highest router logits, the
/// lower index winning a tie, and weighs them by a softmax of the logits:
///
///     expert(x) = scale * (down * gated(gate * x + gate_bias, up * x + up_bias) + down_bias)
///     output    = input + sum(weight * expert(norm(input))) + sigmoid(last logit) * shared
///
/// A row with a NaN among its logits still takes distinct experts, and its output is NaN.
struct Experts {
  BufferId input = 0;
  RmsNorm norm;
  BufferId router = 0;     ///< a logit for each expert, and one more if there is a shared expert
  std::size_t used = 0;    ///< at most kMaxUsedExperts, and no more than there are
  bool normalized = true;  ///< whether the softmax is over the chosen logits only, or over all
  /// A matrix for each expert, up to kMaxExperts. Those in one list have one type and shape.
  std::vector<Matrix> gate;
  std::vector<Matrix> up;
  std::vector<Matrix> down;
  /// All three are empty, or [expert][row of its matrix].
  std::vector<float> gate_bias;
  std::vector<float> up_bias;
  std::vector<float> down_bias;
  std::vector<float> scales;  ///< empty, or one for each expert
  Activation activation = Activation::kSilu;
  std::optional<BufferId> shared;  ///< the output of the expert that every token takes
  bool adds_input = true;          ///< false leaves `input` out of the output's sum
  BufferId output = 0;             ///< none of the inputs

  [[nodiscard]] std::size_t count() const { return gate.size(); }
  [[nodiscard]] std::size_t hidden_size() const { return gate.front().columns; }
  [[nodiscard]] std::size_t intermediate_size() const { return gate.front().rows; }
  /// One expert's weights, as their file holds them.
  [[nodiscard]] std::size_t expert_bytes() const {
    return gate.front().bytes.size() + up.front().bytes.size() + down.front().bytes.size();
  }
};

/// With x = input + add: output = (x - mean(x)) / sqrt(variance(x) + epsilon) * weight + bias
struct LayerNorm {
  BufferId input = 0;
  std::optional<BufferId> add;
  std::vector<float> weight;
  std::vector<float> bias;
  float epsilon = 0;
  BufferId output = 0;
};

/// output = function(input), value by value.
struct Elementwise {
  enum class Function : std::uint8_t {
    kGelu,
    kGeluTanh,
    kTanh,
    kClamp,   ///< to between `least` and `most`
    kAffine,  ///< (x - shift) * scale
  };

  Function function = Function::kGelu;
  BufferId input = 0;
  std::size_t size = 0;  ///< values in each row
  float least = 0;
  float most = 0;
  std::vector<float> shift;
  std::vector<float> scale;
  BufferId output = 0;
};

/// Attention without a mask or a cache: each row sees all the rows of its sequence, which are
/// neighbours in the batch. So sequences of any lengths share a batch without padding.
struct FullAttention {
  /// Where the queries, the keys or the values are.
  struct Heads {
    BufferId buffer = 0;
    std::size_t offset = 0;
    std::optional<RmsNorm> norm;  ///< of each head
  };

  Heads queries;
  Heads keys;
  Heads values;
  std::size_t heads = 0;
  std::size_t head_size = 0;  ///< at most kMaxHeadSize
  float scale = 1;            ///< multiplies the scores, and is positive
  /// RoPE: a cosine and a sine for each pair of a head, which the caller computes for each row.
  std::optional<BufferId> turns;
  std::size_t rope_parts = 1;  ///< a head is so many equal parts, and each pairs its own halves
  BufferId output = 0;         ///< none of the inputs
};

/// Makes one row of each group of neighbouring rows, and puts those at the end of the batch, where
/// the head takes them for its outputs. It is the body's last step.
struct Pool {
  enum class Kind : std::uint8_t { kMean, kFirst, kLast, kConcatenate };

  Kind kind = Kind::kMean;
  BufferId input = 0;
  std::size_t size = 0;   ///< values in each row of the input
  std::size_t group = 0;  ///< rows in a group; 0 for all those of a sequence
  BufferId output = 0;    ///< never the input
};

/// The steps that only encoders have.
template <class Kind>
concept EncoderStep = std::same_as<Kind, LayerNorm> || std::same_as<Kind, Elementwise> ||
                      std::same_as<Kind, FullAttention> || std::same_as<Kind, Pool>;

/// Whatever plans, checks or binds steps visits this variant, and destructures each step that it
/// binds. So a new kind of step, or a new field, does not compile until they all handle it.
using Step = std::variant<Embedding, Projection, Combine, Attention, GatedDeltaNet, Experts,
                          LayerNorm, Elementwise, FullAttention, Pool>;

/// A layer trained to predict the token after next (MTP). From a token, and the hidden state of the
/// position before it, it makes logits and a hidden state as the whole model would.
struct DraftLayer {
  std::vector<Step> hidden_export;  ///< from what the model's body leaves to `hidden`
  BufferId hidden = 0;
  BufferId input = 0;         ///< as wide as `hidden`, from which it gets each row's source
  std::vector<Step> feed;     ///< as far as its KV cache
  std::vector<Step> predict;  ///< from there to `hidden` and the logits
};

/// A model is data: every back end executes this one list of fused steps.
struct Model {
  std::vector<std::size_t> buffer_sizes;
  std::vector<Cache> caches;  ///< each is written by exactly one step
  std::vector<Step> body;     ///< runs for every token
  /// Runs for tokens whose logits are wanted: projections, combines, and attention that owns no
  /// cache.
  std::vector<Step> head;
  /// Has a row only for each output of a batch. Only head steps write it; a Combine may read it.
  /// In an encoder it holds the output vectors, and has their size.
  BufferId logits = 0;
  std::size_t vocabulary = 0;
  std::size_t trained_context = 0;
  std::shared_ptr<const void> storage;  ///< keeps the matrices' bytes alive
  std::optional<DraftLayer> draft_layer;
  std::vector<BufferId> inputs;  ///< an encoder's buffers that the caller writes before a batch

  CacheId add_cache(Cache cache) {
    caches.push_back(cache);
    return caches.size() - 1;
  }

  /// Visits every step, those of a draft layer included. Each kind of step needs a visitor.
  template <class... Visitors>
  void for_each_step(Visitors... visitors) const {
    const auto visit_all = [&](const std::vector<Step>& steps) {
      for (const Step& step : steps) std::visit(Overloaded{visitors...}, step);
    };
    visit_all(body);
    visit_all(head);
    if (!draft_layer) return;
    visit_all(draft_layer->hidden_export);
    visit_all(draft_layer->feed);
    visit_all(draft_layer->predict);
  }

  /// Whether a token of an image sees the later ones in any layer.
  [[nodiscard]] bool sees_whole_images() const {
    return std::ranges::any_of(body, [](const Step& step) {
      return std::holds_alternative<Attention>(step) && std::get<Attention>(step).sees_whole_images;
    });
  }

  /// The widest sliding window of any cache; 0 if none has one.
  [[nodiscard]] std::size_t window() const {
    std::size_t widest = 0;
    for (const Cache& cache : caches) {
      if (const auto* kv = std::get_if<KvCache>(&cache)) widest = std::max(widest, kv->window);
    }
    return widest;
  }

  /// A sequence's recurrent state is its recurrent caches in order. So many floats precede `cache`.
  [[nodiscard]] std::size_t state_offset(CacheId cache) const {
    std::size_t floats = 0;
    for (const Cache& earlier : std::span(caches).first(cache)) {
      if (const auto* state = std::get_if<RecurrentCache>(&earlier)) floats += state->floats;
    }
    return floats;
  }
  /// The size of one sequence's recurrent state; 0 unless the model is recurrent.
  [[nodiscard]] std::size_t state_bytes() const {
    return state_offset(caches.size()) * sizeof(float);
  }
};

}  // namespace thinbit
