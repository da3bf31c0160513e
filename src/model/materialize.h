#pragma once

#include "formats/tensor_table.h"
#include "model/checkpoint.h"

namespace thinbit {

/// The type that `tensor` has once its model is quantised to `type`: only float matrices change,
/// and routers do not. Fails, naming the tensor, if its rows are not whole blocks.
const TensorType* type_after_quantizing(const Checkpoint& source, const TensorInfo& tensor,
                                        const TensorType& type);

/// Gives bytes in memory to the tensors that have a RowReader. With `quant`, it quantises too, and
/// the result does not refer to the files of `source`.
Checkpoint materialize(const Checkpoint& source, const TensorType* quant, int threads);

}  // namespace thinbit
