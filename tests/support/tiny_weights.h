#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/tiny_model.h"

namespace thinbit::test {

inline constexpr float kRopeBase = 5000;  ///< no format's default
inline constexpr float kMuseQueryFactor = 1.5F;
inline constexpr std::uint32_t kTaps = 4;

/// A tensor as GGUF has it, except that a llama's rows are in Hugging Face's order.
struct Weight {
  std::string gguf_name;
  std::string hf_name;  ///< empty if a folder does not have it
  const TensorType* type;
  std::vector<std::uint64_t> shape;
  Bytes data;

  [[nodiscard]] bool is(std::string_view part) const {
    return gguf_name.find(part) != std::string::npos;
  }
  [[nodiscard]] bool is_gate() const { return is("ssm_alpha") || is("ssm_beta"); }
  /// Whether a rotation, if the model has one, applies to its rows.
  [[nodiscard]] bool rotates() const {
    return shape.size() == 2 && !is_gate() && !is("conv1d") && !is("ffn_gate_inp");
  }
};

Bytes to_bytes(const std::vector<float>& values);
std::vector<float> to_floats(const TensorType& type, std::size_t count, const Bytes& data);

std::vector<Weight> make_weights(const TinyModel& model);

}  // namespace thinbit::test
