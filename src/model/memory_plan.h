#pragma once

#include <cstddef>

#include "model/model.h"

namespace thinbit {

/// Bytes of matrices, as the file holds them, that decoding one token reads. The embedding table,
/// of which it reads a single row, counts only where it is also the head.
std::size_t weight_bytes_per_token(const Model& model);

/// Bytes that each position adds to the fp16 KV cache, over all layers.
std::size_t kv_bytes_per_token(const Model& model);

}  // namespace thinbit
