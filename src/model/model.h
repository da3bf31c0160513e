#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "formats/tensor_type.h"

namespace thinbit {

/// Weights as their file holds them: `rows` outputs of `columns` inputs each, row after row.
/// Two matrices with the same bytes (a tied head) are packed once.
struct Matrix {
  const TensorType* type = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::span<const std::byte> bytes;

  [[nodiscard]] std::span<const std::byte> row(std::size_t index) const {
    return bytes.subspan(index * type->row_bytes(columns), type->row_bytes(columns));
  }
};

/// An index into Model::buffer_widths. A buffer holds one vector of floats for each token of a
/// batch; operations use the start of each vector and leave the rest alone.
using BufferId = std::size_t;

/// x * gain / sqrt(mean(x^2) + epsilon)
struct RmsNorm {
  std::vector<float> gain;
  float epsilon = 0;
};

/// Looks up each token's row of `table`.
struct Embedding {
  Matrix table;
  BufferId output = 0;
};

enum class Epilogue : std::uint8_t {
  kStore,   ///< output = y
  kAdd,     ///< output += y
  kSwiGlu,  ///< output = silu(y of the first matrix) * (y of the second), which has its shape
};

/// y = matrices * norm(input) + bias, with the matrices stacked in order. They may differ in type.
struct Projection {
  std::string label;  ///< what profiles call it: "qkv", "down"
  BufferId input = 0;
  std::optional<RmsNorm> norm;
  std::vector<Matrix> matrices;
  std::vector<float> bias;  ///< empty, or one for each stacked row
  Epilogue epilogue = Epilogue::kStore;
  BufferId output = 0;  ///< never the input
};

/// Pair i of a head turns by position * frequencies[i]; dimensions past the pairs stay as they are.
struct Rope {
  enum class Pairing : std::uint8_t {
    kHalves,    ///< i with i + frequencies.size()
    kAdjacent,  ///< 2i with 2i + 1
  };
  Pairing pairing = Pairing::kHalves;
  std::vector<double> frequencies;  ///< radians per position, any scaling included
  float magnitude = 1;              ///< multiplies both cosine and sine (YaRN)
};

inline constexpr std::size_t kMaxHeadSize = 256;

/// Causal grouped-query attention, scaled by 1 / sqrt(head_size). The input holds the query, key
/// and value heads in that order. Queries and keys are normed and rotated; keys and values go into
/// this step's own KV cache, for the whole batch, before any token attends.
struct Attention {
  BufferId input = 0;
  std::size_t heads = 0;
  std::size_t kv_heads = 0;   ///< divides heads; head h reads KV head h / (heads / kv_heads)
  std::size_t head_size = 0;  ///< even, and at most kMaxHeadSize
  std::optional<RmsNorm> query_norm;
  std::optional<RmsNorm> key_norm;
  Rope rope;
  BufferId output = 0;
};

using Step = std::variant<Embedding, Projection, Attention>;

/// A model is data: every back end executes this one list of fused steps.
struct Model {
  std::vector<std::size_t> buffer_widths;
  std::vector<Step> body;  ///< runs for every token
  std::vector<Step> head;  ///< projections that run only for tokens whose logits are wanted
  /// Has a row for each output of a batch only. Just head steps write it, and no step reads it.
  BufferId logits = 0;
  std::size_t vocabulary = 0;
  std::size_t trained_context = 0;
  std::shared_ptr<const void> storage;  ///< keeps the matrices' bytes alive
};

}  // namespace thinbit
