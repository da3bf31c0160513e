#pragma once

#include <string_view>

#include "model/blocks.h"

namespace thinbit {

/// Appends a router, the shared expert if the layer has one, and an Experts step. Returns the
/// residual after them. The GPU's resident kernel relies on that order.
Value add_experts(const Layer& layer, Value x, std::string_view norm, bool has_shared_expert);

/// Whether a tensor is part of a router. None is quantised, since a near tie would flip an expert.
bool is_router(std::string_view tensor);

}  // namespace thinbit
