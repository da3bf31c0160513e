#pragma once

#include <string_view>

namespace thinbit::server {

/// A file of the folder page/, which the build embeds. Empty if there is none of that name.
std::string_view page_file(std::string_view name);

}  // namespace thinbit::server
