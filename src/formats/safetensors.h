#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "base/os/mapped_file.h"
#include "formats/tensor_table.h"

namespace thinbit {

/// Mapped safetensors weights of type F32, F16 or BF16, and packed ones as U8. Opening checks every
/// size and offset. Tensor bytes stay valid while the object lives, even if it is moved.
class SafetensorsFile {
 public:
  /// `path` is one file, or a folder with model.safetensors or model.safetensors.index.json.
  explicit SafetensorsFile(const std::filesystem::path& path);

  /// The float tensors of all shards.
  [[nodiscard]] const TensorTable& tensors() const { return tensors_; }

  /// The U8 tensors, whose type gives only their size: what the bytes mean is up to the model.
  [[nodiscard]] const TensorTable& packed_tensors() const { return packed_tensors_; }

  /// The shards, in order.
  [[nodiscard]] std::span<const std::filesystem::path> paths() const { return paths_; }

 private:
  void add_file(const std::filesystem::path& path);
  void add_shards(const std::filesystem::path& index_path);

  std::vector<std::filesystem::path> paths_;
  std::vector<MappedFile> mappings_;
  TensorTable tensors_;
  TensorTable packed_tensors_;
};

}  // namespace thinbit
