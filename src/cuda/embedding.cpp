#include "cuda/kernels/embed_params.h"
#include "cuda/layout_kernels.h"
#include "cuda/workspace.h"

namespace thinbit::cuda {
namespace {

class EmbeddingOperation final : public Operation {
 public:
  EmbeddingOperation(Workspace& workspace, const Embedding& embedding)
      : workspace_(workspace),
        table_(workspace.weights.add({.matrices = {embedding.table}})),
        output_(workspace.buffers[embedding.output]),
        kernel_(layout_kernel<EmbedParams>(workspace.gpu.modules, "embed",
                                           embedding.table.type->layout)) {}

  void enqueue(const Pass& pass) const override {
    const PackedMatrix& table = workspace_.weights[table_];
    workspace_.gpu.stream.launch(kernel_,
                                 {.label = "embed",
                                  .blocks = {table.strip_pairs(), pass.size()},
                                  .threads = kTileColumns,
                                  .bytes_read = pass.size() * table.strip_bytes() / kStripRows},
                                 {.table = table,
                                  .sequences = workspace_.sequences,
                                  .output = output_.row(0),
                                  .output_pitch = output_.pitch});
  }

 private:
  const Workspace& workspace_;
  WeightHandle table_;
  const Activations& output_;
  Kernel<EmbedParams> kernel_;
};

}  // namespace

std::unique_ptr<Operation> make_operation(Workspace& workspace, const Embedding& embedding) {
  return std::make_unique<EmbeddingOperation>(workspace, embedding);
}

}  // namespace thinbit::cuda
