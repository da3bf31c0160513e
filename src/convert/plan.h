#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/gguf/writer.h"
#include "model/checkpoint.h"

namespace thinbit {
class ModelFile;
}

namespace thinbit::convert {

struct PlannedTensor {
  std::string name;
  const TensorType* type = nullptr;
  TensorInfo source;
  Permutation rows;
  Permutation columns;  ///< only if the source is floats
  /// The matrices of a source that has no bytes itself: one, or one for each expert of a stack.
  std::vector<RowReader> matrices;

  /// The result may point into `scratch`.
  [[nodiscard]] std::span<const std::byte> source_row(std::size_t row,
                                                      std::vector<std::byte>& scratch) const;
};

/// All that a GGUF file will hold. Making one reads no matrix.
struct Plan {
  const TensorType* type = nullptr;  ///< the one that was asked for
  MetadataWriter metadata;
  std::vector<PlannedTensor> tensors;
  std::vector<std::filesystem::path> inputs;  ///< files that the output must not replace
  std::vector<std::string> warnings;
  std::vector<std::shared_ptr<const void>> storage;  ///< keeps the sources' bytes alive
};

/// The type called `name`, if a model can be converted to it. Otherwise fails, listing those.
const TensorType& target_type(std::string_view name);

/// Fails, saying why, if the model cannot be given that type.
Plan make_plan(const ModelFile& source, const TensorType& type);

/// Whether a tensor is one of the large matrices of the text model or of its draft layers.
bool is_large_matrix(const TensorInfo& tensor, const Architecture& architecture);

/// The type that a large matrix gets when `wanted` is asked for.
const TensorType* matrix_type(const TensorInfo& matrix, const Architecture& architecture,
                              const TensorType& wanted);

// The two kinds of source.
void plan_gguf(const ModelFile& source, Plan& plan);
void plan_folder(const ModelFile& source, Plan& plan);

/// Adds the keys for a folder's tokenizer. `vocabulary` is the number of rows in the embedding
/// table.
void add_tokenizer_keys(const std::filesystem::path& folder, std::size_t vocabulary, Plan& plan);

}  // namespace thinbit::convert
