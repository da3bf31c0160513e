#pragma once

#include <cstddef>
#include <vector>

#include "cuda/runtime/gpu.h"
#include "cuda/steps/delta_net/delta_net_params.h"

namespace thinbit::cuda {

struct Workspace;

/// Replays accepted drafts into the recurrent states, with one launch for all layers of a shape.
class DraftReplayer {
 public:
  /// For the delta nets that have been bound to `workspace` so far.
  explicit DraftReplayer(const Workspace& workspace);

  /// Queues the replay of a sequence's first `count` logged drafts, at least one.
  void enqueue(std::size_t sequence, std::size_t count) const;

 private:
  struct Layers {
    Kernel<DeltaAcceptParams> kernel;
    Launch launch;
    Buffer<DeltaNetStep> steps;
  };

  Stream& stream_;
  std::vector<Layers> shapes_;
};

}  // namespace thinbit::cuda
