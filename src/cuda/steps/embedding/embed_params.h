#pragma once

#include "cuda/device/sequence_tables.h"
#include "cuda/weights/tile_format.h"

namespace thinbit::cuda {

/// The grid is (tiles of a strip, rows), with a thread for each column of a tile.
struct EmbedParams {
  static constexpr const char* kModule = "embed";

  PackedMatrix table;
  SequenceTables sequences;
  const float* bags;  ///< the first row's Embedding::Bag; null to take the sequences' tokens
  float* output;
  int bag_pitch;
  int bag_size;
  int output_pitch;
  float scale;
};

/// values = signs * H(values). The grid is (slabs, rows), with a thread for 8 columns of a slab.
struct UnrotateParams {
  static constexpr const char* kModule = "embed";

  float* values;
  const float* signs;
  int rotation_block;
  int pitch;
  int columns;  ///< a multiple of 4
};

}  // namespace thinbit::cuda
