#include "cuda/projection_parts.h"

namespace thinbit::cuda {

std::vector<ProjectionPart> split_by_layout(const Projection& projection) {
  const std::vector<Matrix>& matrices = projection.matrices;
  if (projection.epilogue == Epilogue::kSwiGlu) {
    const Matrix& gate = matrices[0];
    const Matrix& up = matrices[1];
    if (gate.type->layout == up.type->layout) {
      return {{{.matrices = matrices, .interleaved = true}, FusedEpilogue::kSwiGlu}};
    }
    return {{{.matrices = {gate}}, FusedEpilogue::kStore},
            {{.matrices = {up}}, FusedEpilogue::kGate, 0, gate.rows}};
  }
  const auto epilogue =
      projection.epilogue == Epilogue::kAdd ? FusedEpilogue::kAdd : FusedEpilogue::kStore;
  std::vector<ProjectionPart> parts;
  std::size_t row = 0;
  for (const Matrix& matrix : matrices) {
    if (parts.empty() || parts.back().stack.shape().layout != matrix.type->layout) {
      parts.push_back({{}, epilogue, row, row});
    }
    parts.back().stack.matrices.push_back(matrix);
    row += matrix.rows;
  }
  return parts;
}

int ProjectionPart::outputs() const {
  return stack.interleaved ? static_cast<int>(stack.matrices.front().rows) : stack.shape().rows;
}

std::vector<float> ProjectionPart::packed_bias(std::span<const float> bias) const {
  if (bias.empty()) return {};
  std::vector<float> packed(round_up(stack.shape().rows, kStripRows));
  for (std::size_t packed_row = 0; packed_row < packed.size(); ++packed_row) {
    auto [matrix, row] = stack.source_of(packed_row);
    if (matrix == nullptr) continue;
    for (const Matrix* above = stack.matrices.data(); above != matrix; ++above) row += above->rows;
    packed[packed_row] = bias[first_bias + row];
  }
  return packed;
}

}  // namespace thinbit::cuda
