#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <initializer_list>
#include <string_view>

namespace thinbit::test {

/// Whether `action` throws an Error whose message contains every one of `parts`.
testing::AssertionResult fails_with(const std::function<void()>& action,
                                    std::initializer_list<std::string_view> parts);

}  // namespace thinbit::test

/// EXPECT_ERROR(GgufFile(path), "model.gguf", "is empty");
#define EXPECT_ERROR(expression, ...) \
  EXPECT_TRUE(::thinbit::test::fails_with([&] { static_cast<void>(expression); }, {__VA_ARGS__}))
