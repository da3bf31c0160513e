#include <gtest/gtest.h>

#include <string>

#include "thinbit/status.h"

namespace {

TEST(Version, IsThatOfTheHeaders) {
  EXPECT_EQ(thinbit_version(), std::to_string(THINBIT_VERSION_MAJOR) + "." +
                                   std::to_string(THINBIT_VERSION_MINOR) + "." +
                                   std::to_string(THINBIT_VERSION_PATCH));
}

}  // namespace
