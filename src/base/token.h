#pragma once

#include <cstdint>

namespace thinbit {

using TokenId = std::int32_t;

}  // namespace thinbit
