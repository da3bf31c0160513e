#pragma once

#include <string>
#include <string_view>

namespace thinbit::cuda {

/// What to give the driver of a user's cubin, fatbin or PTX. The driver takes no length, so this
/// fails if the image is cut short.
std::string checked_image(std::string_view image);

}  // namespace thinbit::cuda
