#pragma once

#include "model/checkpoint.h"
#include "model/model.h"

namespace thinbit {

/// The steps of a Llama-style decoder, which qwen2 and qwen3 are too. Fails, naming the tensor, if
/// one is missing, has the wrong shape or is left over. Reads only the norms and biases.
Model build_decoder(const Checkpoint& checkpoint);

}  // namespace thinbit
