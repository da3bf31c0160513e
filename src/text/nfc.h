#pragma once

#include <string>
#include <string_view>

namespace thinbit {

/// Unicode's Normalization Form C of valid UTF-8.
[[nodiscard]] std::string to_nfc(std::string_view text);

}  // namespace thinbit
