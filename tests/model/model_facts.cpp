#include "model_facts.h"

#include <fmt/core.h>

#include <functional>
#include <string_view>

namespace thinbit::test {
namespace {

template <class Values>
std::size_t hash(const Values& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

std::string facts(const std::optional<RmsNorm>& norm) {
  return norm ? fmt::format(" norm {:x} {}", hash(norm->gain), norm->epsilon) : " no norm";
}

std::string facts(const Matrix& matrix) {
  return fmt::format(" {} {}x{} {:x}", matrix.type->name, matrix.rows, matrix.columns,
                     hash(matrix.bytes));
}

std::string facts(const Embedding& embedding) { return "embedding" + facts(embedding.table); }

std::string facts(const Projection& projection) {
  std::string text = projection.label + facts(projection.norm);
  for (const Matrix& matrix : projection.matrices) text += facts(matrix);
  return text + fmt::format(" bias {:x}", hash(projection.bias));
}

std::string facts(const Attention& attention) {
  return fmt::format("attention {} {} {}{}{} rope {} {:x} {}", attention.heads, attention.kv_heads,
                     attention.head_size, facts(attention.query_norm), facts(attention.key_norm),
                     static_cast<int>(attention.rope.pairing), hash(attention.rope.frequencies),
                     attention.rope.magnitude);
}

}  // namespace

std::string facts_of(const Model& model) {
  std::string text =
      fmt::format("{} tokens, {} positions\n", model.vocabulary, model.trained_context);
  for (const auto* steps : {&model.body, &model.head}) {
    for (const Step& step : *steps) {
      text += std::visit([](const auto& kind) { return facts(kind); }, step) + "\n";
    }
  }
  return text;
}

}  // namespace thinbit::test
