#include "base/error.h"
#include "cpu/steps/activations.h"
#include "cpu/steps/step.h"

namespace thinbit::cpu {
namespace {

class PreparedEmbedding final : public PreparedStep {
 public:
  PreparedEmbedding(const Embedding& step, const Resources& resources)
      : PreparedStep("embedding"),
        step_(step),
        table_(&resources.weights->pack(step.table, resources.workspace->pool())),
        takes_images_(&step == std::get_if<Embedding>(&resources.model->body.front())) {}

  void run(const Pass& pass, Workspace& workspace) override {
    workspace.for_each(pass.rows.size(), [&](std::size_t index) {
      const auto& [table, inverse_rotation, scale, ids, output] = step_;
      const Row& row = pass.rows[index];
      const Sequence& sequence = pass.sequence(row);
      const auto position = static_cast<std::size_t>(row.position);
      float* values = workspace.row(output, pass.first, index);
      if (const ImageSpan* image =
              takes_images_ ? find_image(sequence.images, position) : nullptr) {
        std::copy_n(image->embeddings.get() + ((position - image->position) * table.columns),
                    table.columns, values);
        return;
      }
      const double id = ids ? double{workspace.row(ids->buffer, pass.first, index)[ids->column]}
                            : sequence.tokens[position];
      if (!(id >= 0 && id < static_cast<double>(table.rows)))
        fail("a table of {} rows has no row {}", table.rows, id);
      table_->read_row(static_cast<std::size_t>(id), values);
      if (inverse_rotation) rotate_back(*inverse_rotation, values);
      for (float& value : std::span(values, table.columns)) value *= scale;
    });
  }

  [[nodiscard]] std::size_t bytes_read(const Pass& pass) const override {
    return pass.rows.size() * (table_->bytes() / table_->rows());
  }

 private:
  Embedding step_;  // whose bytes are not read again
  const PackedMatrix* table_;
  bool takes_images_;  // a later table, such as one of per-layer inputs, looks up their tokens
};

}  // namespace

std::unique_ptr<PreparedStep> prepare(const Embedding& step, const Resources& resources) {
  return std::make_unique<PreparedEmbedding>(step, resources);
}

}  // namespace thinbit::cpu
