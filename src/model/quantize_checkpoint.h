#pragma once

#include "formats/tensor_table.h"
#include "model/checkpoint.h"

namespace thinbit {

/// The type that `tensor` has once its model is quantised to `type`: only matrices change, and
/// routers do not. Fails, naming the tensor, if its rows are not whole blocks.
const TensorType* type_after_quantizing(const Checkpoint& source, const TensorInfo& tensor,
                                        const TensorType& type);

/// A checkpoint in memory, which does not refer to the files of `source`.
Checkpoint quantize_checkpoint(const Checkpoint& source, const TensorType& type, int threads);

}  // namespace thinbit
