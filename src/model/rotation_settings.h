#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "model/model.h"

namespace thinbit {

class Metadata;

/// The Hadamard rotation that a GGUF file declares in its `prism.hadamard.*` keys.
struct RotationSettings {
  std::size_t block = 0;
  /// By width. If there are none, every sign is +1.
  std::map<std::size_t, std::shared_ptr<const std::vector<float>>> signs;
  std::set<std::string, std::less<>> matrices;  ///< the tensors that take a rotated input
  bool rotates_embedding = false;   ///< then the table takes a rotated input as a tied head too
  bool groups_value_heads = false;  ///< a rotated ssm_out takes its heads in grouped order

  /// For `tensor`, whose rows have `width` weights. Fails if the settings do not cover that width.
  [[nodiscard]] Rotation rotation_for(std::string_view tensor, std::size_t width) const;
};

/// Nothing if the file declares no rotation. Refuses, by name, any key or value that is not known.
std::optional<RotationSettings> read_rotation(const Metadata& metadata, bool tied_head);

/// "Hadamard in blocks of 1024, on 401 matrices and the embedding"
std::string describe(const RotationSettings& settings);

}  // namespace thinbit
