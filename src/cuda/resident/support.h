#pragma once

#include <cstddef>
#include <span>

#include "model/model.h"

namespace thinbit::cuda {

/// The leading steps of a body that keep their own kernels: the embeddings, and any projection
/// among them that makes per-layer inputs.
std::size_t prologue_steps(std::span<const Step> body);

/// The leading steps of the head that the resident kernel can take. A cap on the logits is not
/// among them, since its input would fill the exchange buffer.
std::size_t resident_head_steps(const Model& model);

}  // namespace thinbit::cuda
