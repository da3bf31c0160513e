#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace thinbit {

/// In decimal units: "144.8 MB".
std::string format_bytes(std::uint64_t bytes);

/// Reads a positive number and its unit, in either case: "7.2GiB", "7000 MB". MB, GB and TB are
/// powers of 1000; MiB, GiB and TiB, or just M, G and T, are powers of 1024.
std::uint64_t parse_bytes(std::string_view text);

}  // namespace thinbit
