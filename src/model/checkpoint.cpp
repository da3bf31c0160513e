#include "model/checkpoint.h"

#include "base/checked.h"
#include "base/error.h"

namespace thinbit {

std::string TensorNames::in_layer(std::size_t layer, std::string_view name) const {
  return fmt::format("{}.{}.{}", layers, layer, name);
}

void Checkpoint::infer_from_shapes() {
  const auto count = [&](std::string_view what, std::string_view stem, std::size_t rows_each,
                         std::size_t limit) {
    const TensorInfo& tensor = tensors.get(fmt::format("{}.weight", stem));
    const std::string source = fmt::format("{} (from the shape of '{}')", what, tensor.name);
    return checked_dimension(source, checked_cast<std::int64_t>(tensor.rows() / rows_each, source),
                             limit);
  };
  Hyperparameters& h = hyperparameters;
  h.vocabulary = count("the vocabulary", names.embedding, 1, kMaxVocabulary);
  std::size_t layer = 0;
  while (layer + 1 < h.layers && h.is_recurrent(layer)) ++layer;
  if (h.head_size == 0) {
    const std::size_t heads_and_gates = h.architecture.is_hybrid ? 2 * h.heads : h.heads;
    h.head_size =
        count("the head size", names.in_layer(layer, names.query), heads_and_gates, kMaxHeadSize);
  }
  if (h.kv_heads == 0) {
    h.kv_heads =
        count("the KV head count", names.in_layer(layer, names.key), h.head_size, kMaxHeads);
  }
}

}  // namespace thinbit
