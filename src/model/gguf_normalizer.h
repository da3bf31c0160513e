#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "model/checkpoint.h"
#include "model/key_writer.h"

namespace thinbit {

/// Lets a family rewrite a GGUF file's keys and tensor names before its `build` reads them.
class GgufNormalizer {
 public:
  GgufNormalizer(const Metadata& metadata, const Architecture& family);

  const ModelKeys stated;  ///< as the file has them

  /// Sets a key, unless the file has it.
  template <class T>
  void set_default(std::string_view key, const T& value) {
    if (!has(key)) set(key, value);
  }
  template <class T>
  void set(std::string_view key, const T& value) {
    KeyWriter{architecture_, metadata_}.set(key, value);
  }
  /// Gives `key` the value of `alias`, unless it has one.
  void alias_key(std::string_view alias, std::string_view key);
  /// Both names leave out the layer's prefix.
  void alias_tensor(std::string_view alias, std::string_view name);

  [[nodiscard]] std::shared_ptr<const Metadata> metadata() const { return read_back(metadata_); }
  [[nodiscard]] TensorTable renamed(const TensorTable& tensors) const;

 private:
  [[nodiscard]] bool has(std::string_view key) const;

  std::string_view architecture_;
  MetadataWriter metadata_;
  std::map<std::string_view, std::string_view> tensor_names_;  // by alias
};

/// read_checkpoint() for a GGUF file, after its family's `normalize`.
Checkpoint read_gguf_checkpoint(std::shared_ptr<const Metadata> metadata,
                                const TensorTable& tensors, std::shared_ptr<const void> storage,
                                bool with_draft_layer);

}  // namespace thinbit
