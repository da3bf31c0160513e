// BERT, as an embedding model or, with a classifier of one score, as a reranker. Its one input
// names the embeddings of a token, its position and its type: see EmbeddingModel.

#include "base/error.h"
#include "model/encoder_blocks.h"
#include "model/importer.h"

namespace thinbit::architectures {
namespace {

using Function = Elementwise::Function;

Value classify(ModelBuilder& b, Value x) {
  if (!b.has("cls.weight")) {
    fail(
        "the file has a classifier but not the pooler before it, so its scores would be wrong: "
        "llama.cpp's converter drops that, so use the model's safetensors folder");
  }
  x = linear(b, apply(b, linear(b, x, "cls"), Function::kTanh), "cls.output");
  if (x.size != 1) fail("a classifier of {} labels is not supported: a reranker has one", x.size);
  return x;
}

/// One table, with the positions and then the two types of token, which may be the same.
Matrix positions_and_types(ModelBuilder& b) {
  const std::size_t size = b.hyperparameters.hidden_size;
  std::vector<float> rows =
      b.floats("position_embd.weight", {b.hyperparameters.trained_context, size});
  const std::size_t count = b.checkpoint.tensor("token_types.weight").rows();
  const std::vector<float> types = b.floats("token_types.weight", {count, size});
  for (std::size_t i = 0; i < 2 * size; ++i) rows.push_back(types.at(i % types.size()));
  return b.own(std::move(rows), size);
}

void build_bert(ModelBuilder& b) {
  if (const char* key = "attention.causal"; b.keys.get<bool>(key, false)) {
    b.keys.refuse(key, "BERT as a decoder");
  }
  const std::size_t size = b.hyperparameters.hidden_size;
  const BufferId bags = b.new_input(6).id;
  const Value words = b.embed();
  std::get<Embedding>(b.model.body.back()).bag = {bags, 0};
  const Value places =
      b.append(Embedding{.table = positions_and_types(b), .bag = {{bags, 2, 2}}}, size);
  Value x = layer_norm(b, words, "token_embd_norm", places);
  for (std::size_t layer = 0; layer < b.hyperparameters.layers; ++layer) {
    const std::string prefix = fmt::format("blk.{}.", layer);
    const Value mixed =
        b.project({.label = "out"}, full_attention(b, x, prefix), {{prefix + "attn_output", size}});
    x = layer_norm(b, mixed, prefix + "attn_output_norm", x);
    const Value hidden = apply(b, linear(b, x, prefix + "ffn_up"), Function::kGelu);
    const Value update = b.project({.label = "down"}, hidden, {{prefix + "ffn_down", size}});
    x = layer_norm(b, update, prefix + "layer_output_norm", x);
  }
  x = pool(b, x, Pool::Kind::kFirst);
  b.output_vectors(b.has("cls.output.weight") ? classify(b, x) : x);
}

void import_bert(Importer& importer) {
  const HfConfig& config = importer.config;
  const KeyWriter& keys = importer.keys;
  if (const char* key = "hidden_act"; config.text(key, "gelu") != "gelu") {
    config.refuse(key, "an activation other than GELU");
  }
  if (const char* key = "position_embedding_type"; config.text(key, "absolute") != "absolute") {
    config.refuse(key, "a relative position embedding");
  }
  if (const char* key = "is_decoder"; config.is_on(key)) config.refuse(key, "BERT as a decoder");
  const std::size_t layers = config.count("num_hidden_layers", kMaxLayers);
  keys.count("block_count", layers);
  keys.count("context_length", config.count("max_position_embeddings", kMaxTrainedContext));
  keys.count("embedding_length", config.count("hidden_size", kMaxVectorSize));
  keys.count("attention.head_count", config.count("num_attention_heads", kMaxHeads));
  keys.number("attention.layer_norm_epsilon", config.positive("layer_norm_eps", 1e-12));
  config.refuse_unread();

  const auto file = std::make_shared<const SafetensorsFile>(importer.weights);
  importer.result.storage = file;
  const auto has = [&](const char* name) { return file->tensors().find(name) != nullptr; };
  const std::string root = has("bert.embeddings.word_embeddings.weight") ? "bert." : "";
  TensorRenamer renamer(*file, importer.result);
  renamer.apply_all({{"word_embeddings", "token_embd"},
                     {"position_embeddings", "position_embd"},
                     {"token_type_embeddings", "token_types"},
                     {"LayerNorm", "token_embd_norm"}},
                    {root + "embeddings.", ""});
  for (std::size_t layer = 0; layer < layers; ++layer) {
    renamer.apply_all(
        {{"attention.self.query", "attn_q"},
         {"attention.self.key", "attn_k"},
         {"attention.self.value", "attn_v"},
         {"attention.output.dense", "attn_output"},
         {"attention.output.LayerNorm", "attn_output_norm"},
         {"intermediate.dense", "ffn_up"},
         {"output.dense", "ffn_down"},
         {"output.LayerNorm", "layer_output_norm"}},
        {fmt::format("{}encoder.layer.{}.", root, layer), fmt::format("blk.{}.", layer)});
  }
  if (has("classifier.weight")) {
    renamer.apply({"pooler.dense", "cls"}, root);
    renamer.apply({"classifier", "cls.output"}, "");
  }
  // An embedding model uses neither the pooler nor the heads that BERT was pretrained with.
  renamer.refuse_leftovers([&](std::string_view name) {
    return !name.starts_with(root + "pooler.") && !name.starts_with("cls.") &&
           !name.ends_with(".position_ids");
  });
}

}  // namespace

Architecture bert() {
  return {.name = "bert",
          .hf_names = {"bert"},
          .build = build_bert,
          .import = import_bert,
          .is_encoder = true};
}

}  // namespace thinbit::architectures
