#pragma once

#include <cstddef>

namespace thinbit::test {

/// How often this program has called the plain operator new, on any thread.
std::size_t allocation_count();

}  // namespace thinbit::test
