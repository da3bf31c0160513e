#include "model/hyperparameters.h"

#include <array>
#include <limits>
#include <string>
#include <utility>

#include "base/error.h"

namespace thinbit {
namespace {

constexpr std::array kArchitectures = {
    Architecture{.name = "qwen3", .has_qk_norm = true},
    Architecture{.name = "qwen2", .needs_qkv_bias = true},
    Architecture{
        .name = "llama", .gguf_pairing = Rope::Pairing::kAdjacent, .default_rope_base = 10'000},
};

}  // namespace

const Architecture& find_architecture(std::string_view name) {
  std::string names;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) return architecture;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", architecture.name);
  }
  fail("the architecture '{:.60}' is not supported; these are: {}", name, names);
}

std::size_t checked_dimension(std::string_view name, std::int64_t value, std::size_t limit) {
  if (value < 1 || std::cmp_greater(value, limit)) {
    fail("{} is {}, but must be between 1 and {}", name, value, limit);
  }
  return static_cast<std::size_t>(value);
}

double checked_positive(std::string_view name, double value) {
  if (value > 0 && value <= std::numeric_limits<float>::max()) return value;
  fail("{} is {}, but must be positive and finite", name, value);
}

}  // namespace thinbit
