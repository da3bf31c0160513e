#pragma once

#include <string>
#include <vector>

#include "base/token.h"

namespace thinbit {

/// What encoding has made of a text so far.
struct Encoding {
  std::vector<TokenId> tokens;
  std::string left_out;  ///< the bytes that the vocabulary has no way to write
};

}  // namespace thinbit
