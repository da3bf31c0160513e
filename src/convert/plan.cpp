#include "convert/plan.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/error.h"
#include "formats/diagnostics.h"
#include "formats/types/list.h"
#include "model/experts.h"
#include "model/model_file.h"

namespace thinbit::convert {
namespace {

struct Target {
  const TensorType* type;
  std::uint32_t file_type;  ///< for general.file_type
};

// The other two layouts of type id 42 are left out: no file should spread that confusion further.
constexpr auto kTargets = std::to_array<Target>({
    {&types::q1_0, 40},
    {&types::q2_0, 41},
    {&types::pq2_0, 141},
    {&types::ptq1_0, 143},
    {&types::tq1_0, 36},
    {&types::tq2_0, 37},
    {&types::q4_0, 2},
    {&types::q8_0, 7},
    {&types::f16, 1},
    {&types::bf16, 32},
    {&types::f32, 0},
});

const Target& find_target(std::string_view name) {
  std::string names;
  for (const Target& target : kTargets) {
    if (target.type->is_called(name)) return target;
    names.append(names.empty() ? "" : ", ").append(target.type->name);
  }
  fail("cannot convert to '{}'; choose one of {}", name, names);
}

}  // namespace

std::span<const std::byte> PlannedTensor::source_row(std::size_t row,
                                                     std::vector<std::byte>& scratch) const {
  const std::size_t size = source.type->row_bytes(source.columns());
  if (matrices.empty()) return source.bytes.subspan(row * size, size);
  const std::size_t rows_each = source.rows() / matrices.size();
  scratch.resize(size);
  matrices[row / rows_each](row % rows_each, scratch);
  return scratch;
}

const TensorType& target_type(std::string_view name) { return *find_target(name).type; }

bool is_large_matrix(const TensorInfo& tensor, const Architecture& architecture) {
  const std::string& name = tensor.name;
  if (tensor.shape.size() != (name.ends_with("_exps.weight") ? 3 : 2) || is_router(name) ||
      name.ends_with(".bias")) {
    return false;
  }
  if (!name.starts_with("blk.")) {
    return name == "token_embd.weight" || name == "output.weight" || name.starts_with("per_layer_");
  }
  return std::ranges::none_of(architecture.float_matrices, [&](std::string_view stem) {
    return name.ends_with(fmt::format(".{}.weight", stem));
  });
}

const TensorType* matrix_type(const TensorInfo& matrix, const Architecture& architecture,
                              const TensorType& wanted) {
  const bool stays_float = architecture.has_float_tables && wanted.layout.is_low_bit() &&
                           !matrix.name.starts_with("blk.");
  return stays_float || matrix.type->layout.is_integer() ? matrix.type : &wanted;
}

Plan make_plan(const ModelFile& source, const TensorType& type) {
  constexpr std::uint32_t kQuantizationVersion = 2;
  Plan plan{.type = &type};
  (source.gguf() ? plan_gguf : plan_folder)(source, plan);
  plan.metadata.set("general.file_type", find_target(type.name).file_type);
  plan.metadata.set("general.quantization_version", kQuantizationVersion);
  for (const PlannedTensor& tensor : plan.tensors) {
    within(fmt::format("tensor '{}' cannot be converted", tensor.source.name),
           [&] { tensor_bytes(*tensor.type, tensor.source.shape); });
  }
  return plan;
}

}  // namespace thinbit::convert
