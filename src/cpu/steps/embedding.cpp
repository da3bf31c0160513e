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
      const auto& [table, inverse_rotation, scale, bag, output] = step_;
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
      if (bag) {
        sum_rows({workspace.row(bag->buffer, pass.first, index) + bag->column, 2 * bag->size},
                 {values, table.columns});
      } else {
        table_->read_row(static_cast<std::size_t>(sequence.tokens[position]), values);
      }
      if (inverse_rotation) rotate_back(*inverse_rotation, values);
      for (float& value : std::span(values, table.columns)) value *= scale;
    });
  }

  [[nodiscard]] std::size_t bytes_read(const Pass& pass) const override {
    return pass.rows.size() * (table_->bytes() / table_->rows());
  }

 private:
  /// `pairs` are those of an Embedding::Bag.
  void sum_rows(std::span<const float> pairs, std::span<float> sums) const {
    std::ranges::fill(sums, 0.0F);
    std::vector<float> values(sums.size());
    for (; !pairs.empty(); pairs = pairs.subspan(2)) {
      if (!(pairs[0] >= 0 && pairs[0] < static_cast<float>(step_.table.rows)))
        fail("a table of {} rows has no row {}", step_.table.rows, pairs[0]);
      table_->read_row(static_cast<std::size_t>(pairs[0]), values.data());
      for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += pairs[1] * values[i];
    }
  }

  Embedding step_;  // whose bytes are not read again
  const PackedMatrix* table_;
  bool takes_images_;  // a later table, such as one of per-layer inputs, looks up their tokens
};

}  // namespace

std::unique_ptr<PreparedStep> prepare(const Embedding& step, const Resources& resources) {
  return std::make_unique<PreparedEmbedding>(step, resources);
}

}  // namespace thinbit::cpu
