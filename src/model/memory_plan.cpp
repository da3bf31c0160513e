#include "model/memory_plan.h"

#include "base/half.h"

namespace thinbit {

std::size_t weight_bytes_per_token(const Model& model) {
  std::size_t bytes = 0;
  for (const auto* steps : {&model.body, &model.head}) {
    for (const Step& step : *steps) {
      if (const auto* projection = std::get_if<Projection>(&step)) {
        for (const Matrix& matrix : projection->matrices) bytes += matrix.bytes.size();
      }
    }
  }
  return bytes;
}

std::size_t kv_bytes_per_token(const Model& model) {
  std::size_t bytes = 0;
  for (const Step& step : model.body) {
    if (const auto* attention = std::get_if<Attention>(&step)) {
      bytes += 2 * attention->kv_heads * attention->head_size * sizeof(Half);
    }
  }
  return bytes;
}

}  // namespace thinbit
