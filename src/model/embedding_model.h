#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "model/model.h"
#include "model/model_file.h"

namespace thinbit {

/// What a user says in place of the model's files.
struct PoolingChoices {
  std::optional<Pool::Kind> pooling;
  std::optional<bool> normalizes;
};

/// Reads "mean", "cls" or "last".
[[nodiscard]] Pool::Kind parse_pooling(std::string_view name);
[[nodiscard]] std::string_view pooling_name(Pool::Kind kind);

/// A model that makes one vector of each text or, if it is a reranker, one score of each pair.
struct EmbeddingModel {
  /// A decoder takes its sequences' tokens. BERT has an input instead, with three pairs of an
  /// Embedding::Bag: the token, its position, and its type plus the trained context.
  Model model;
  Pool::Kind pooling = Pool::Kind::kMean;
  bool normalizes = false;  ///< whether vectors are scaled to a length of 1
  bool ranks = false;
  bool lowers_case = false;  ///< before the tokenizer
  std::size_t most_tokens = 0;
};

/// Whether it is an encoder, or a decoder whose files name a pooling.
[[nodiscard]] bool is_embedding_model(const ModelFile& file);

/// Takes the pooling from GGUF's keys, or from the files of `sentence-transformers`.
[[nodiscard]] EmbeddingModel read_embedding_model(const ModelFile& file,
                                                  const PoolingChoices& choices = {});

}  // namespace thinbit
