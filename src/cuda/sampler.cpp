#include "cuda/sampler.h"

#include "cuda/graph_buckets.h"

namespace thinbit::cuda {

Sampler::Sampler(const Workspace& workspace, const Model& model)
    : workspace_(workspace),
      logits_(workspace.buffers[model.logits]),
      vocabulary_(static_cast<int>(model.vocabulary)),
      kernel_(workspace.gpu.modules.kernel<SampleParams>("sample")),
      run_winners_(workspace.gpu.device.take<unsigned long long>(
          padded_rows(workspace.capacity.outputs) * ceil_div(vocabulary_, kRunLogits),
          "the sampler")),
      arrivals_(
          workspace.gpu.zeros<unsigned>(padded_rows(workspace.capacity.outputs), "the sampler")) {}

void Sampler::enqueue(const Pass& pass, TokenId* sampled) const {
  workspace_.gpu.stream.launch(kernel_,
                               {.label = "sample",
                                .blocks = {ceil_div(vocabulary_, kSampleBlockLogits), pass.size()},
                                .threads = kSampleThreads,
                                .bytes_read = sizeof(float) * vocabulary_ * pass.size()},
                               {.sequences = workspace_.sequences,
                                .logits = logits_.start_of(pass),
                                .run_winners = run_winners_.get(),
                                .arrivals = arrivals_.get(),
                                .sampled = sampled,
                                .logit_pitch = logits_.pitch,
                                .vocabulary = vocabulary_,
                                .first_row = pass.first_row});
}

}  // namespace thinbit::cuda
