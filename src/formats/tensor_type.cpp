#include "formats/tensor_type.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "formats/types/list.h"

namespace thinbit {
namespace {

#define THINBIT_TYPE_ADDRESS(name) &types::name,
constexpr std::array kTypes{THINBIT_TENSOR_TYPES(THINBIT_TYPE_ADDRESS)};
#undef THINBIT_TYPE_ADDRESS

/// Types that GGUF files are known to hold, and that have no reader.
constexpr auto kUnsupported = std::to_array<std::pair<std::uint32_t, std::string_view>>({
    {9, "Q8_1"},
    {15, "Q8_K"},
    {24, "I8"},
    {25, "I16"},
    {26, "I32"},
    {27, "I64"},
    {28, "F64"},
    {36, "I2_S"},
});

std::string type_names() {
  std::string names;
  for (const TensorType* type : kTypes) names.append(names.empty() ? "" : ", ").append(type->name);
  return names;
}

}  // namespace

bool TensorType::is_called(std::string_view text) const { return name == lower_case(text); }

std::span<const TensorType* const> tensor_types() { return kTypes; }

const TensorType& tensor_type(std::string_view name) {
  for (const TensorType* type : kTypes) {
    if (type->is_called(name)) return *type;
  }
  fail("there is no tensor type '{}'; the types are {}", name, type_names());
}

const TensorType* find_gguf_tensor_type(std::uint32_t id) {
  const auto* const found = std::ranges::find(kTypes, id, &TensorType::gguf_id);
  return found == kTypes.end() ? nullptr : *found;
}

const TensorType& gguf_tensor_type(std::uint32_t id) {
  if (const TensorType* type = find_gguf_tensor_type(id)) return *type;
  for (const auto& [known_id, name] : kUnsupported) {
    if (known_id == id) {
      fail("type {} (id {}) is not supported; the supported types are {}", name, id, type_names());
    }
  }
  fail("type id {} is unknown; the supported types are {}", id, type_names());
}

}  // namespace thinbit
