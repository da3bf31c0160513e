#pragma once

#include <string>

#include "model/model.h"

namespace thinbit::test {

/// Everything about a model that decides its logits, as text, with hashes for the weights.
std::string facts_of(const Model& model);

}  // namespace thinbit::test
