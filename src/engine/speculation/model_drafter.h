#pragma once

#include <cstddef>
#include <memory>

#include "engine/speculation/drafter.h"

namespace thinbit {

/// What the back end of a draft model needs, beside one with this capacity. `window` is the
/// draft model's Model::window.
Capacity draft_model_capacity(const Capacity& capacity, std::size_t window);

/// Drafts with a second, smaller model, whose `backend` was made with draft_model_capacity and
/// outlives the drafter. `vocabulary` and `state_bytes` are that model's.
std::unique_ptr<Drafter> make_model_drafter(Backend& backend, const Capacity& capacity,
                                            std::size_t vocabulary, std::size_t state_bytes);

}  // namespace thinbit
