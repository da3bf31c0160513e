// What nearly every source file ends up including. Parsing it once saves a third of a build and of
// a run of clang-tidy. Files still include what they use.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#ifdef THINBIT_TEST_PROGRAM
#include <gtest/gtest.h>
#endif
