#pragma once

#include <string_view>

#include "model/blocks.h"

namespace thinbit {

struct ExpertOptions {
  std::string_view norm = "ffn_norm";
  bool shared = false;  ///< whether the layer has a gated shared expert
  Activation activation = Activation::kSilu;
  bool biased = false;  ///< whether the router and all three matrices have biases
  bool scaled = false;  ///< whether each expert's output has a scale
};

/// Appends a router, the shared expert if the layer has one, and an Experts step. Returns the
/// residual after them. The GPU's resident kernel relies on that order.
Value add_experts(const Layer& layer, Value x, const ExpertOptions& options);

/// Parts of add_experts(), for a family with another order. The step lacks its router, and any
/// shared expert.
Experts read_experts(const Layer& layer, Value x, const ExpertOptions& options);
Value append_router(const Layer& layer, Value x, RmsNorm norm, std::size_t count,
                    const ExpertOptions& options);

/// Whether a tensor is part of a router. None is quantised, since a near tie would flip an expert.
bool is_router(std::string_view tensor);

}  // namespace thinbit
