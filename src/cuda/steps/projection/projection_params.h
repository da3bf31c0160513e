#pragma once

#include <cstdint>

#include "cuda/device/value_type.h"
#include "model/formulas.h"

// The two ends of a projection, which are the same for the GEMV and the GEMM.
namespace thinbit::cuda {

struct ProjectionInput {
  const void* values;        ///< [token][pitch]
  const float* norm_weight;  ///< null for no norm; padded to a multiple of 4
  const float* signs;        ///< for a Hadamard rotation after the norm, padded alike, or null
  int rotation_block;
  int pitch;  ///< a multiple of 4, so that loads of four stay inside a row
  int columns;
  float epsilon;
  ValueType type;  ///< only kFloat can be normed or rotated
};

enum class FusedEpilogue : std::uint8_t {
  kStore,
  kAdd,
  kGlu,     ///< a strip's upper tile holds 16 gate rows, and its lower tile their up rows
  kGate,    ///< output = activation(output) * y, for gate and up matrices that cannot share strips
  kNarrow,  ///< kStore, in the output's 16-bit type
};

struct ProjectionOutput {
  void* values;       ///< [token][pitch]
  const float* bias;  ///< by packed row, padded to whole strips, expert after expert; or null
  int pitch;
  int count;  ///< outputs for each token
  FusedEpilogue epilogue;
  Activation activation;  ///< for kGlu and kGate
  ValueType type;         ///< kFloat, except for kNarrow
};

}  // namespace thinbit::cuda
