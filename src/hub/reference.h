#pragma once

#include <string>
#include <string_view>

namespace thinbit::hub {

/// A model as the user names it: `owner/name[:quant]`.
struct Reference {
  std::string repo;   ///< owner/name; needs no escaping in a URL or a path
  std::string quant;  ///< a tag or a file name, as typed; may be empty

  static Reference parse(std::string_view text);
};

}  // namespace thinbit::hub
