#pragma once

#include <memory>

#include "model/backend.h"

namespace thinbit::cpu {

struct Options {
  int threads = 0;      ///< 0 uses every processor that the process may
  bool scalar = false;  ///< uses the fallback kernels even where the CPU has AVX2
  bool poison = false;  ///< starts the cache and scratch as NaN, to expose reads of stale memory
};

/// Packs the model's weights; the result does not refer to `model` afterwards.
std::unique_ptr<Backend> make_backend(const Model& model, const Capacity& capacity,
                                      const Options& options);

}  // namespace thinbit::cpu
