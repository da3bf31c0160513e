#include "formats/types/list.h"

namespace thinbit::types {
namespace {

constexpr TensorType float_type(std::string_view name, std::uint32_t gguf_id, Layout layout) {
  return {.name = name,
          .gguf_id = gguf_id,
          .block_weights = 1,
          .block_bytes = static_cast<std::size_t>(layout.bits / 8),
          .layout = layout,
          .read_slices = nullptr};
}

}  // namespace

constexpr TensorType f16 = float_type("f16", 1, layouts::f16);
constexpr TensorType bf16 = float_type("bf16", 30, layouts::bf16);
constexpr TensorType f32 = float_type("f32", 0, layouts::f32);

}  // namespace thinbit::types
