#pragma once

#include <string>

#include "hub/listing.h"
#include "hub/reference.h"

namespace thinbit::hub {

/// The files of a repository that make up one model.
struct Selection {
  Listing files;      ///< weights last, so that a folder fetched in part cannot be loaded
  std::string entry;  ///< the GGUF file to open; empty for a safetensors folder
};

/// Fails, listing the choices, unless the reference leads to exactly one whole model.
[[nodiscard]] Selection select_files(const Listing& listing, const Reference& reference);

}  // namespace thinbit::hub
