#include <gtest/gtest.h>

#include <cstring>
#include <limits>
#include <utility>

#include "formats/quantize/quantize.h"
#include "formats/tensor_table.h"
#include "model/model_file.h"
#include "model_facts.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "support/tiny_model.h"
#include "tokenizer/tokenizer.h"

namespace thinbit::test {
namespace {

class HfLoading : public testing::Test {
 protected:
  std::filesystem::path write(const HfFolder& contents) {
    // A new name each time: an earlier file may still be mapped.
    std::filesystem::path path = dir / ("model" + std::to_string(folders_++));
    contents.write(path);
    return path;
  }

  Model load(const HfFolder& contents, const LoadOptions& options = {}) {
    return ModelFile(write(contents), options).model();
  }
  std::string facts(const HfFolder& contents) { return facts_of(load(contents)); }

  [[nodiscard]] HfFolder with(const std::string& key, const std::string& json) const {
    HfFolder changed = folder;
    changed.config[key] = json;
    return changed;
  }

  [[nodiscard]] HfFolder without(const std::string& name) const {
    HfFolder changed = folder;
    changed.config.erase(name);
    changed.tensors.erase(name);
    return changed;
  }

  TempDir dir;
  const TinyModel tiny{.type = "bf16", .hidden_size = 64, .intermediate_size = 96, .head_size = 32};
  HfFolder folder = tiny.hugging_face();

 private:
  int folders_ = 0;
};

TEST_F(HfLoading, GivesTheSameModelAsTheGguf) {
  tiny.gguf().write(dir / "tiny.gguf");
  const std::filesystem::path path = write(folder);
  const std::string expected = facts_of(ModelFile(dir / "tiny.gguf").model());
  EXPECT_EQ(facts_of(ModelFile(path).model()), expected);
  EXPECT_EQ(facts_of(ModelFile(path / "model.safetensors").model()), expected);
}

TEST_F(HfLoading, LeavesTheMatricesThatGgufReordersAsTheyAre) {
  folder = TinyModel{.architecture = "llama", .type = "bf16"}.hugging_face();
  const Model model = load(folder);
  EXPECT_TRUE(std::ranges::equal(std::get<Projection>(model.body[1]).matrices[0].bytes,
                                 folder.tensors["model.layers.0.self_attn.q_proj.weight"].data));
  EXPECT_EQ(std::get<Attention>(model.body[2]).rope.pairing, Rope::Pairing::kHalves);
}

TEST_F(HfLoading, AShardStandsForItsFolder) {
  HfFolder first = folder;
  HfFolder second = folder;
  std::string map;
  for (const auto& [name, tensor] : folder.tensors) {
    const bool in_layer = name.starts_with("model.layers.");
    (in_layer ? first : second).tensors.erase(name);
    map += (map.empty() ? "\"" : ", \"") + name + "\": \"model-0000" + (in_layer ? "2" : "1") +
           "-of-00002.safetensors\"";
  }
  const std::filesystem::path path = write(first);
  std::filesystem::rename(path / "model.safetensors", path / "model-00001-of-00002.safetensors");
  std::filesystem::rename(write(second) / "model.safetensors",
                          path / "model-00002-of-00002.safetensors");
  dir.write(path / "model.safetensors.index.json", R"({"weight_map": {)" + map + "}}");
  EXPECT_EQ(facts_of(ModelFile(path / "model-00002-of-00002.safetensors").model()), facts(folder));
}

TEST_F(HfLoading, IsNamedAfterItsFolderOrItsRepository) {
  EXPECT_EQ(ModelFile(write(folder) / "").summary().name, "model0");
  const std::filesystem::path snapshot = dir / "models--owner--Tiny-1M/snapshots/0123abcd";
  folder.write(snapshot);
  EXPECT_EQ(ModelFile(snapshot).summary().name, "Tiny-1M");
}

TEST_F(HfLoading, GivesTheTokenizerAndTemplateWithoutWeights) {
  dir.write("tokenizer.json", R"({"added_tokens": [], "decoder": {"type": "ByteLevel"},
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
      "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}})");
  dir.write("chat_template.jinja", "{{ messages }}");
  const ModelFile file(dir.path());
  EXPECT_EQ(file.tokenizer().encode("aba"), (std::vector<TokenId>{2, 0}));
  EXPECT_EQ(file.chat_templates()->plain, "{{ messages }}");
  EXPECT_ERROR(file.model(), "no config.json");
}

TEST_F(HfLoading, SaysWhatIsWrongWithAPath) {
  EXPECT_ERROR(ModelFile(dir / "absent"), "absent", "No such file");
  EXPECT_ERROR(ModelFile(dir / "absent.safetensors"), "absent.safetensors", "No such file");
  EXPECT_ERROR(ModelFile(dir.path(), {.q2_layout = "g64"}), "--q2-layout");
}

TEST_F(HfLoading, FindsATiedMatrixUnderEitherName) {
  EXPECT_ERROR(load(without("lm_head.weight")), "lm_head.weight");
  folder.config["tie_word_embeddings"] = "true";
  folder.tensors["lm_head.weight"] = folder.tensors["model.embed_tokens.weight"];
  EXPECT_EQ(facts(without("lm_head.weight")), facts(folder));
  EXPECT_EQ(facts(without("model.embed_tokens.weight")), facts(folder));
}

TEST_F(HfLoading, AcceptsWhatChangesNothing) {
  const std::string usual = facts(folder);
  EXPECT_EQ(facts(without("head_dim")), usual);
  EXPECT_EQ(facts(without("num_key_value_heads")), usual);
  EXPECT_EQ(facts(with("rope_scaling", "null")), usual);
  EXPECT_EQ(facts(with("quantization_config", "null")), usual);
  EXPECT_EQ(facts(with("layer_types", R"(["full_attention", "full_attention"])")), usual);
  folder.tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = {"F32", {1}, Bytes(4)};
  folder.config["sliding_window"] = "64";
  EXPECT_EQ(facts(with("use_sliding_window", "false")), usual);
  folder.config["max_window_layers"] = "2";
  EXPECT_EQ(facts(with("use_sliding_window", "true")), usual);
  folder.config.erase("rope_theta");
  EXPECT_EQ(facts(with("rope_parameters", R"({"rope_type": "default", "rope_theta": 5e3})")),
            usual);
  EXPECT_EQ(facts(with("rope_parameters", R"({"full_attention": {"rope_theta": 5e3}})")), usual);
}

TEST_F(HfLoading, RefusesOtherMathsByName) {
  EXPECT_ERROR(load(with("model_type", R"("qwen2_moe")")), "'qwen2_moe'");
  EXPECT_ERROR(load(with("num_experts", "8")), "experts", "'num_experts'");
  EXPECT_ERROR(load(with("hidden_act", R"("gelu")")), "'hidden_act'", "gelu");
  EXPECT_ERROR(load(with("rope_scaling", R"({"type": "dynamic"})")), "rope_scaling.type",
               "dynamic");
  EXPECT_ERROR(load(with("layer_types", R"(["full_attention", "sliding_attention"])")), "sliding");
  folder.config["sliding_window"] = "64";
  folder.config["max_window_layers"] = "1";
  EXPECT_ERROR(load(with("use_sliding_window", "true")), "sliding");
  folder.tensors["model.layers.1.mlp.up_proj.scales"] = {"F32", {1}, Bytes(4)};
  EXPECT_ERROR(load(folder), "model.layers.1.mlp.up_proj.scales");
  folder.tensors["model.layers.1.mlp.up_proj.qweight"] = {"I32", {1}, Bytes(4)};
  EXPECT_ERROR(load(with("quantization_config", R"({"quant_method": "awq"})")),
               "'quantization_config'", "awq");
}

TEST_F(HfLoading, MissingAndHostileSettingsNameTheirKey) {
  for (const std::string key : {"num_hidden_layers", "hidden_size", "intermediate_size",
                                "num_attention_heads", "max_position_embeddings"}) {
    EXPECT_ERROR(load(without(key)), key, "config.json", "missing");
    for (const char* value :
         {"0", "-1", "2.5", "1e400000", "4294967296", "18446744073709551615", "[2]", "\"2\""}) {
      EXPECT_ERROR(load(with(key, value)), "config.json");
    }
  }
  EXPECT_ERROR(load(with("head_dim", "1024")), "head_dim", "512");
  EXPECT_ERROR(load(with("rms_norm_eps", "-1e-6")), "rms_norm_eps");
  EXPECT_ERROR(load(with("partial_rotary_factor", "1e30")), "partial_rotary_factor");
  EXPECT_ERROR(load(with("rope_scaling", R"("yarn")")), "rope_scaling", "an object");
  EXPECT_ERROR(load(with("rope_scaling", R"({"type": "linear"})")), "rope_scaling.factor");
  EXPECT_ERROR(load(with("intermediate_size", "64")), "mlp.gate_proj.weight", "[96 x 64]");
}

TEST_F(HfLoading, QuantisesEveryMatrixAlikeOnAnyNumberOfThreads) {
  const std::vector<float> values =
      TensorInfo{"", &tensor_type("bf16"), {263, 64}, folder.tensors["lm_head.weight"].data}
          .to_floats();
  for (const char* name : {"q8_0", "q4_0"}) {
    const TensorType& type = tensor_type(name);
    Bytes expected(type.row_bytes(values.size()));
    quantize(type, values, expected);
    const Model model = load(folder, {.quant = name, .threads = 3});
    EXPECT_TRUE(
        std::ranges::equal(std::get<Projection>(model.head[0]).matrices[0].bytes, expected));
    EXPECT_EQ(facts_of(model), facts_of(load(folder, {.quant = name, .threads = 1})));

    const ModelSummary summary = ModelFile(write(folder), {.quant = name}).summary();
    ASSERT_EQ(summary.types.size(), 2U);
    EXPECT_EQ(summary.types[0].type, type.name);
    EXPECT_EQ(summary.types[0].tensors, 16U);
  }
}

TEST_F(HfLoading, QuantisesATiedMatrixOnce) {
  folder.config["tie_word_embeddings"] = "true";
  const Model model = load(without("lm_head.weight"), {.quant = "q8_0"});
  EXPECT_EQ(std::get<Projection>(model.head[0]).matrices[0].bytes.data(),
            std::get<Embedding>(model.body[0]).table.bytes.data());
}

TEST_F(HfLoading, SaysWhatCannotBeQuantised) {
  EXPECT_ERROR(load(folder, {.quant = "q4_k"}), "q8_0", "q4_0");
  HfFolder odd =
      TinyModel{.type = "f32", .hidden_size = 64, .intermediate_size = 40}.hugging_face();
  EXPECT_ERROR(load(odd, {.quant = "q8_0"}), "model.layers.0.mlp.down_proj.weight", "40", "32");
  const float infinity = std::numeric_limits<float>::infinity();
  folder = TinyModel{.type = "f32", .hidden_size = 64}.hugging_face();
  std::memcpy(folder.tensors["lm_head.weight"].data.data(), &infinity, sizeof infinity);
  EXPECT_ERROR(load(folder, {.quant = "q8_0"}), "lm_head.weight");
}

TEST_F(HfLoading, TakesTheTextModelOutOfAQwen35WithAVisionTower) {
  folder = TinyModel{.architecture = "qwen35", .hidden_size = 64, .tied_head = true}.hugging_face();
  const std::string usual = facts(folder);
  folder.config.erase("full_attention_interval");
  folder.config["layer_types"] = R"(["linear_attention", "full_attention"])";
  folder.config["rope_parameters"] =
      R"({"rope_type": "default", "mrope_section": [3, 3, 2], "partial_rotary_factor": 0.25})";
  std::string text;
  for (const auto& [key, value] : without("tie_word_embeddings").config) {
    text.append(text.empty() ? "{\"" : ", \"").append(key).append("\": ").append(value);
  }
  HfFolder whole{.config = {{"model_type", R"("qwen3_5")"},
                            {"tie_word_embeddings", "true"},
                            {"text_config", text + "}"}}};
  for (const auto& [name, tensor] : folder.tensors) {
    whole.tensors["model.language_model" + name.substr(name.find('.'))] = tensor;
  }
  whole.tensors["model.visual.pos_embed.weight"] = folder.tensors["model.norm.weight"];
  whole.tensors["mtp.norm.weight"] = folder.tensors["model.norm.weight"];
  EXPECT_EQ(facts(whole), usual);
  whole.config["quantization_config"] = R"({"quant_method": "fp8"})";
  EXPECT_ERROR(load(whole), "quantization_config");
}

TEST_F(HfLoading, ReadsADenseGranite4AsGranite) {
  folder = TinyModel{.architecture = "granite", .type = "bf16", .hidden_size = 64}.hugging_face();
  const std::string usual = facts(folder);
  folder.config["model_type"] = R"("granitemoehybrid")";
  folder.config["layer_types"] = R"(["attention", "attention"])";
  folder.config["position_embedding_type"] = R"("rope")";
  folder.config["shared_intermediate_size"] =
      std::exchange(folder.config["intermediate_size"], "8");
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    const auto take = [&](const char* name) {
      return folder.tensors.extract(layer + "mlp." + name + "_proj.weight").mapped();
    };
    HfFolder::Tensor stacked = take("gate");
    append_bytes(stacked.data, take("up").data);
    stacked.shape[0] *= 2;
    folder.tensors[layer + "shared_mlp.input_linear.weight"] = stacked;
    folder.tensors[layer + "shared_mlp.output_linear.weight"] = take("down");
  }
  EXPECT_EQ(facts(folder), usual);
  EXPECT_ERROR(load(with("layer_types", R"(["mamba", "attention"])")), "layer_types");
  EXPECT_ERROR(load(with("position_embedding_type", R"("nope")")), "position_embedding_type");
  EXPECT_ERROR(load(with("num_local_experts", "8")), "experts");
  EXPECT_ERROR(load(with("model_type", R"("granitemoeshared")")), "'granitemoeshared'");
}

TEST_F(HfLoading, RefusesOtherHybridsByName) {
  folder = TinyModel{.architecture = "qwen35", .hidden_size = 64}.hugging_face();
  EXPECT_ERROR(load(with("model_type", R"("qwen3_next")")), "'qwen3_next'", "qwen3_5");
  EXPECT_ERROR(load(with("linear_value_head_dim", "32")), "linear_value_head_dim", "64");
  EXPECT_ERROR(load(with("attn_output_gate", "false")), "attn_output_gate");
  EXPECT_ERROR(load(with("output_gate_type", R"("sigmoid")")), "output_gate_type");
  EXPECT_ERROR(load(with("layer_types", R"(["linear_attention"])")), "layer_types", "2 layers");
  EXPECT_ERROR(load(with("layer_types", R"(["mamba", "full_attention"])")), "mamba");
  EXPECT_ERROR(load(without("linear_num_key_heads")), "linear_num_key_heads", "missing");
}

}  // namespace
}  // namespace thinbit::test
