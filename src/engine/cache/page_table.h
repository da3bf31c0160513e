#pragma once

#include <cstdint>
#include <vector>

namespace thinbit {

using Page = std::int32_t;
/// Entry i holds the positions from i * kPageTokens.
using PageTable = std::vector<Page>;

}  // namespace thinbit
