#pragma once

#include <cstddef>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

namespace thinbit {

inline constexpr std::size_t kMaxJsonBytes = std::size_t{128} << 20;
inline constexpr std::size_t kMaxJsonDepth = 64;

/// Parses a JSON object. Errors call the text `source`. As Python's `json` module writes them, the
/// words NaN, Infinity and -Infinity are accepted; they become null.
nlohmann::json parse_json_object(std::string_view text, std::string_view source);

/// The JSON object in a text file, such as config.json. Errors name the file.
nlohmann::json read_json_file(const std::filesystem::path& path,
                              std::size_t max_bytes = kMaxJsonBytes);

}  // namespace thinbit
