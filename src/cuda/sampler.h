#pragma once

#include "cuda/kernels/sample_params.h"
#include "cuda/workspace.h"

namespace thinbit::cuda {

/// Samples on the device, from a model's logits buffer.
class Sampler {
 public:
  Sampler(const Workspace& workspace, const Model& model);

  /// The kernel writes a token for each row of the pass to `sampled`, in pinned memory.
  void enqueue(const Pass& pass, TokenId* sampled) const;

 private:
  const Workspace& workspace_;
  const Activations& logits_;
  int vocabulary_;
  Kernel<SampleParams> kernel_;
  Buffer<unsigned long long> run_winners_;
  Buffer<unsigned> arrivals_;
};

}  // namespace thinbit::cuda
