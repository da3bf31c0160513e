#pragma once

#include "model/checkpoint.h"
#include "model/model.h"

namespace thinbit {

/// The steps of a Llama-style decoder, in some of whose layers a gated delta net may take the place
/// of attention. Fails, naming the tensor, if one is missing, has the wrong shape or is left over.
/// Reads no matrix, but for one of a draft layer.
Model build_decoder(const Checkpoint& checkpoint);

}  // namespace thinbit
