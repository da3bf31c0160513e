#pragma once

#include <cstdint>

// The two ends of a projection, which are the same for the GEMV and the GEMM.
namespace thinbit::cuda {

struct ProjectionInput {
  const float* values;  ///< [token][pitch]
  const float* gain;    ///< null for no norm; padded to a multiple of 4
  const float* signs;   ///< of a Hadamard rotation after the norm, padded alike; null for none
  int rotation_block;
  int pitch;  ///< a multiple of 4, so that loads of four stay inside a row
  int columns;
  float epsilon;
};

enum class FusedEpilogue : std::uint8_t {
  kStore,
  kAdd,
  kSwiGlu,  ///< a strip's upper tile holds 16 gate rows, and its lower tile their up rows
  kGate,    ///< output = silu(output) * y, for gate and up matrices that cannot share strips
};

struct ProjectionOutput {
  float* values;      ///< [token][pitch]
  const float* bias;  ///< by packed row, padded to whole strips; null for none
  int pitch;
  int count;  ///< for each token
  FusedEpilogue epilogue;
};

}  // namespace thinbit::cuda
