#pragma once

#include "cli/device_flags.h"
#include "cli/model_source.h"
#include "engine/loaded_model.h"

namespace thinbit::cli {

/// A model that flags describe, and whose loading is reported on standard error.
class Session : public LoadedModel {
 public:
  Session(const ModelSource& source, const SessionFlags& flags);

  void load(const Needs& needs);
};

}  // namespace thinbit::cli
