#include <optional>

#include "base/error.h"
#include "cuda/steps/embedding/embed_params.h"
#include "cuda/steps/projection/input/input_tiler.h"
#include "cuda/weights/layout_kernels.h"
#include "cuda/workspace.h"

namespace thinbit::cuda {
namespace {

class EmbeddingOperation final : public Operation {
 public:
  EmbeddingOperation(Workspace& workspace, const Embedding& embedding)
      : workspace_(workspace), output_(workspace.buffers[embedding.output]) {
    const auto& [table, rotation, scale, bag, output] = embedding;
    const Stack stack = Stack::of(table, workspace.capacity.base3);
    if (workspace.capacity.offload.holds(embedding)) {
      in_host_ = &workspace.host_tables.add({{stack}});
    } else {
      on_card_ = workspace.weights.add(stack);
    }
    kernel_ = layout_kernel<EmbedParams>(workspace.gpu.modules, "embed", stack.shape().layout);
    scale_ = scale;
    if (bag) {
      bags_ = workspace.buffers[bag->buffer].bound();
      bags_.values += bag->column;
      bag_size_ = static_cast<int>(bag->size);
    }
    if (rotation) {
      if (table.columns % 4 != 0) {
        fail("the GPU cannot rotate embeddings of width {}: use --device cpu", table.columns);
      }
      unrotate_ = workspace.gpu.modules.kernel<UnrotateParams>("unrotate");
      rotation_ = {.values = output_.row(0),
                   .signs = workspace.signs_of(*rotation),
                   .rotation_block = static_cast<int>(rotation->block),
                   .pitch = output_.pitch,
                   .columns = static_cast<int>(table.columns)};
    }
  }

  void enqueue(const Pass& pass) const override {
    const PackedMatrix table =
        in_host_ != nullptr
            ? in_host_->matrix_at(workspace_.host_tables.on_device(in_host_->bundle(0)), 0)
            : workspace_.weights[on_card_];
    workspace_.gpu.stream.launch(kernel_,
                                 {.label = "embed",
                                  .blocks = {table.strip_pairs(), pass.size()},
                                  .threads = kTileColumns,
                                  .shared_bytes = codebook_bytes(table.layout),
                                  .bytes_read = pass.size() * table.strip_bytes() / kStripRows},
                                 {.table = table,
                                  .sequences = workspace_.sequences,
                                  .bags = bags_.values,
                                  .output = output_.row(0),
                                  .bag_pitch = bags_.pitch,
                                  .bag_size = bag_size_,
                                  .output_pitch = output_.pitch,
                                  .scale = scale_});
    if (!rotation_) return;
    const int threads = slab_threads(rotation_->rotation_block, 1024);
    workspace_.gpu.stream.launch(unrotate_,
                                 {.label = "unrotate",
                                  .blocks = {ceil_div(table.columns, 8 * threads), pass.size()},
                                  .threads = threads,
                                  .shared_bytes = 8 * threads * static_cast<int>(sizeof(float))},
                                 *rotation_);
  }

 private:
  const Workspace& workspace_;
  WeightHandle on_card_{};
  const HostBundles* in_host_ = nullptr;
  const Activations& output_;
  BoundBuffer bags_;
  int bag_size_ = 0;
  float scale_;
  Kernel<EmbedParams> kernel_;
  Kernel<UnrotateParams> unrotate_;
  std::optional<UnrotateParams> rotation_;
};

}  // namespace

std::unique_ptr<Operation> make_operation(Workspace& workspace, const Embedding& embedding) {
  return std::make_unique<EmbeddingOperation>(workspace, embedding);
}

}  // namespace thinbit::cuda
