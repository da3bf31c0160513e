#pragma once

#include "formats/tensor_type.h"

/// Every type that can be read, each defined by a file in this folder.
#define THINBIT_TENSOR_TYPES(X) \
  X(q1_0)                       \
  X(q2_0)                       \
  X(q2_0_g128)                  \
  X(tq2_0_g128)                 \
  X(pq2_0)                      \
  X(ptq1_0)                     \
  X(tq1_0)                      \
  X(tq2_0)                      \
  X(q4_0)                       \
  X(q4_1)                       \
  X(q5_0)                       \
  X(q5_1)                       \
  X(q8_0)                       \
  X(q2_k)                       \
  X(q3_k)                       \
  X(q4_k)                       \
  X(q5_k)                       \
  X(q6_k)                       \
  X(iq1_s)                      \
  X(iq1_m)                      \
  X(iq2_xxs)                    \
  X(iq2_xs)                     \
  X(iq2_s)                      \
  X(iq3_xxs)                    \
  X(iq3_s)                      \
  X(iq4_nl)                     \
  X(iq4_xs)                     \
  X(mxfp4)                      \
  X(nvfp4)                      \
  X(f16)                        \
  X(bf16)                       \
  X(f32)

namespace thinbit::types {

#define THINBIT_DECLARE_TYPE(name) extern const TensorType name;
THINBIT_TENSOR_TYPES(THINBIT_DECLARE_TYPE)
#undef THINBIT_DECLARE_TYPE

}  // namespace thinbit::types
