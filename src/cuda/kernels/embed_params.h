#pragma once

#include "cuda/kernels/sequence_tables.h"
#include "cuda/kernels/tile_format.h"

namespace thinbit::cuda {

/// The grid is (tiles of a strip, rows), with a thread for each column of a tile.
struct EmbedParams {
  static constexpr const char* kModule = "embed";

  PackedMatrix table;
  SequenceTables sequences;
  float* output;
  int output_pitch;
};

}  // namespace thinbit::cuda
